"""draftdeck doctor"""

from typing import TYPE_CHECKING, Any

import click

from tui.base import text
from tui.base.errors import DeckError
from tui.cli import options, output
from tui.config.settings import LoadSettings

if TYPE_CHECKING:
    from tui.selftest.run import Result

_LOGOUT = (
    "ends your processes, so the app can't outlast its connection. Chats and unsent text are "
    "still saved. To keep it: loginctl enable-linger; systemd-run --user --scope draftdeck"
)


@click.command("doctor")
@click.option(
    "--check", is_flag=True, help="Also test the hardware on made-up models, in about a minute."
)
@options.json_option
def command(check: bool, as_json: bool) -> None:
    """Check the build, the devices, the folders, the terminal and the hub."""
    from tui.session.machine.diagnosis import load_settings, report

    home = options.open_home()
    found = report(home, asks_hub=not check)
    if not as_json:
        _print_report(found)
    results = _run_checks(load_settings(home), quietly=as_json) if check else []
    if as_json:
        output.print_json(found | ({"checks": [r._asdict() for r in results]} if check else {}))
    if failed := [result.name for result in results if not result.passed]:
        raise DeckError(
            f"{len(failed)} of {len(results)} checks failed: {'; '.join(failed)}. "
            "Please report this, with all of the output."
        )


def _run_checks(load: LoadSettings, quietly: bool) -> list["Result"]:
    from tui.selftest.run import run_checks

    def starting(name: str) -> None:
        if not quietly:
            print(f"{name:26}", end="", flush=True)

    results = []
    if not quietly:
        print()
    for result in run_checks(load, starting):
        results.append(result)
        if not quietly:
            print(f"{'ok' if result.passed else 'FAILED':8}{text.one_line(result.remark)}")
    return results


def _print_report(found: dict[str, Any]) -> None:
    terminal = found["terminal"]
    through = [name for name in ("ssh", "tmux") if terminal[name]]
    lines = [
        ("draftdeck", f"{found['version']}, llama-cpp-python {found.get('llama_cpp_python')}"),
        ("system", found["system"]),
        ("backends", ", ".join(found["backends"])),
        ("instructions", " ".join(found["instructions"])),
        *(("lacks", lack) for lack in found.get("lacks", ())),
        *([("to compile", found["compile"])] if "compile" in found else []),
        ("kernels", f"{found['kernels']} ({found['kernels_reason']})"),
        *([("beside a GPU", found["kernels_beside_gpu"])] if "kernels_beside_gpu" in found else []),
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
        *([("logout", _LOGOUT)] if found["logout_ends_processes"] else []),
        ("hub", found["hub"]),
    ]
    for name, value in lines:
        print(f"{name:14}{text.one_line(value)}")
    print()
    for problem in found["problems"] or ["No problems found."]:
        print(text.printable(problem))
