"""Reading CPU, memory and GPU sensors. A sensor that fails gives None."""
