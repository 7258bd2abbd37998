"""What a Vulkan build needs. Old headers would fail only after minutes of compiling."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from installer.pip import Failure

_SPIRV = "SPIRV-Headers (Debian's spirv-headers)"
_HEADERS = "the Vulkan headers (Debian's libvulkan-dev)"
_NEWER_HEADERS = "Vulkan headers of version 1.3.272 or later (Debian 12's are too old)"
_TRIALS = {
    _HEADERS: "#include <vulkan/vulkan_core.h>",
    _NEWER_HEADERS: "#include <vulkan/vulkan_core.h>\nVkLayerSettingEXT setting;",
    _SPIRV: "#if !__has_include(<spirv-headers/spirv.hpp>) && !__has_include(<spirv.hpp>)\n"
    "#include <spirv/unified1/spirv.hpp>\n#endif",
}


def _definitions(flags: str) -> dict[str, str]:
    found = (re.fullmatch(r"-D(\w+)(?::\w+)?=(.*)", word) for word in shlex.split(flags))
    return {match[1]: match[2] for match in found if match}


def require_toolchain(flags: str) -> None:
    """`flags` are CMake's. Nothing is checked unless they ask for Vulkan."""
    defined = _definitions(flags)
    if defined.get("GGML_VULKAN", "off").lower() not in ("on", "1", "true", "yes"):
        return
    prefixes = [*defined.get("CMAKE_PREFIX_PATH", "").split(";"), os.environ.get("VULKAN_SDK")]
    folders = [Path(prefix) for prefix in prefixes if prefix]
    includes = [*(folder / "include" for folder in folders), defined.get("Vulkan_INCLUDE_DIR")]
    command = [
        *shlex.split(os.environ.get("CXX") or "c++"),
        *shlex.split(defined.get("CMAKE_CXX_FLAGS", "")),
        *(f"-I{folder}" for folder in includes if folder),
        *("-fsyntax-only", "-xc++", "-"),
    ]
    if not shutil.which(command[0]):
        raise Failure(f"llama.cpp can't be compiled: there is no C++ compiler ({command[0]}).")
    missing = [
        what
        for what, source in _TRIALS.items()
        if subprocess.run(command, input=source, text=True, capture_output=True).returncode
    ]
    if _HEADERS in missing:
        missing.remove(_NEWER_HEADERS)
    search_path = os.pathsep.join([*(str(f / "bin") for f in folders), os.environ.get("PATH", "")])
    if not shutil.which(defined.get("Vulkan_GLSLC_EXECUTABLE", "glslc"), path=search_path):
        missing.append("the shader compiler glslc")
    if missing:
        raise Failure(
            f"A Vulkan build needs {', and '.join(missing)}. Nothing was compiled.\n"
            "docs/gpus.md says where to get them. `make run PREBUILT=vulkan` needs none."
        )
