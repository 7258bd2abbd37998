"""What commands do. A method `do_NAME` carries out the command NAME."""
