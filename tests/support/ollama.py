"""Writing models into Ollama's store, as `ollama create` lays them out."""

import hashlib
import json
import os
from pathlib import Path


def create(name, model, host="registry.ollama.ai", **layers):
    """`model` is a GGUF file, and the other layers are text or JSON. Gives the model's blob."""
    root = Path(os.environ["OLLAMA_MODELS"])
    (root / "blobs").mkdir(parents=True, exist_ok=True)
    contents = {"model": model.read_bytes()} | {
        kind: (value if isinstance(value, str) else json.dumps(value)).encode()
        for kind, value in layers.items()
    }
    listed = []
    for kind, data in contents.items():
        digest = hashlib.sha256(data).hexdigest()
        (root / f"blobs/sha256-{digest}").write_bytes(data)
        listed.append(
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}
        )
    path = (name if "/" in name else f"library/{name}").replace(":", "/")
    manifest = root / "manifests" / host / path
    manifest.parent.mkdir(parents=True, exist_ok=True)
    manifest.write_text(json.dumps({"layers": listed}))
    return root / "blobs" / listed[0]["digest"].replace(":", "-")
