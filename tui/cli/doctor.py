"""draftdeck doctor"""

import click

from tui.base import text
from tui.cli import options, output


@click.command("doctor")
@options.json_option
def command(as_json: bool) -> None:
    """Check the build, the devices, the folders, the terminal and the hub."""
    from tui.session.machine.diagnosis import report

    found = report(options.open_home())
    if as_json:
        output.print_json(found)
        return
    terminal = found["terminal"]
    through = [name for name in ("ssh", "tmux") if terminal[name]]
    lines = [
        ("draftdeck", f"{found['version']}, llama-cpp-python {found.get('llama_cpp_python')}"),
        ("backends", ", ".join(found["backends"])),
        ("instructions", " ".join(found["instructions"])),
        *(("lacks", lack) for lack in found.get("lacks", ())),
        *([("to compile", found["compile"])] if "compile" in found else []),
        ("kernels", f"{found['kernels']} ({found['kernels_reason']})"),
        ("threads", str(found["threads"])),
        *(
            (
                "device",
                f"{device['name']}: {device['description']}, {text.size(device['free_bytes'])} "
                f"free of {text.size(device['total_bytes'])}",
            )
            for device in found["devices"]
        ),
        *found["folders"].items(),
        ("log", found["log"]),
        (
            "terminal",
            ", ".join(
                [terminal["term"] or "unknown", terminal["size"], terminal["encoding"], *through]
            ),
        ),
        ("colours", terminal["colours"]),
        ("hub", found["hub"]),
    ]
    for name, value in lines:
        print(f"{name:14}{text.one_line(value)}")
    print()
    for problem in found["problems"] or ["No problems found."]:
        print(text.printable(problem))
