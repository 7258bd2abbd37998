"""Whether the system ends a user's processes at logout, as systemd-logind can be set to."""

import getpass
import json
import subprocess

_LOGIND = ("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_PROPERTIES = ("KillUserProcesses", "KillOnlyUsers", "KillExcludeUsers")


def ends_processes() -> bool:
    command = ("busctl", "--json=short", "get-property", *_LOGIND, *_PROPERTIES)
    try:
        said = subprocess.run(command, capture_output=True, check=True, timeout=2).stdout
        kills, only, spared = (json.loads(line)["data"] for line in said.splitlines())
        user = getpass.getuser()
    except (OSError, subprocess.SubprocessError, ValueError, KeyError):  # there is no logind
        return False
    return user not in (spared or ["root"]) and bool(user in only if only else kills)
