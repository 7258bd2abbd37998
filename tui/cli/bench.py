"""draftdeck bench"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from tui.base import text
from tui.base.errors import DeckError, UsageError
from tui.cli import options, output, streams

if TYPE_CHECKING:
    from tui.bench.score import Outcome
    from tui.bench.suite import Case
    from tui.cli.headless import Headless
    from tui.engine.draft import Draft
    from tui.session.snapshot import Race

_DEFAULTS = {"sampling": {"temperature": 0.0, "max_tokens": 128}}
_ALL = "all"


@click.command("bench")
@options.model_options
@click.option(
    "--prompts", type=Path, metavar="FILE", help="One prompt per line: text or JSON Lines."
)
@click.option("--workload", "only", metavar="NAME", multiple=True, help="Run only these workloads.")
@click.option("--runs", type=click.IntRange(1, 1000), default=1, help="Times to run each prompt.")
@options.json_option
def command(
    prompts: Path | None, only: tuple[str, ...], runs: int, as_json: bool, **values: Any
) -> None:
    """Measure the speed-up of prompt lookup and of each -md, or else the MTP head.

    Unless set otherwise, replies are greedy and at most 128 tokens long.
    """
    from tui.bench import suite
    from tui.cli.headless import Headless

    values = options.given(values)
    cases = suite.from_file(prompts) if prompts else suite.built_in()
    workloads = dict.fromkeys(case.workload for case in cases)
    if unknown := set(only) - workloads.keys():
        raise UsageError(f"There is no workload {min(unknown)}. There are: {', '.join(workloads)}.")
    cases = [case for case in cases if not only or case.workload in only]
    streams.require_stdout()
    headless = Headless(values, options.flags_layer(values))
    headless.run(lambda: _bench(headless, values["drafts"], cases, runs, as_json))


async def _bench(
    headless: "Headless", names: tuple[str, ...], cases: list["Case"], runs: int, as_json: bool
) -> None:
    from tui.bench.race import RaceConfig
    from tui.config import layers
    from tui.engine.draft import LOOKUP, OFF, size_of

    session, target = headless.session, await headless.find_target()
    named = [
        await headless.find_draft(target, name, may_fail=True)
        for name in names or [headless.settings.draft]
    ]
    drafts: list[Draft] = list(dict.fromkeys([OFF, LOOKUP, *named]))
    settings = layers.build(
        target.default_layer, _DEFAULTS, session.home.config_layer, session.preferences.layer
    )
    loadable = (draft for draft in drafts[1:] if not draft.model or draft.model.can_draft)
    largest = max(loadable, key=size_of)  # the target's placement must leave room for this draft
    await headless.load(target, largest, probed=True)
    race = await headless.race(RaceConfig(cases, sorted(drafts, key=size_of), settings, runs))
    _report(race, drafts, target.path, headless.status.warnings, as_json)


def _name(draft: "Draft") -> str:
    if draft.model:
        return draft.model.name
    return "plain" if draft.setting == "off" else draft.setting


def _advice(outcome: "Outcome") -> str:
    from tui.engine.draft import LOOKUP, OFF

    best = outcome.choice
    advice = "Use plain decoding (--no-speculation): nothing was clearly faster."
    if best != OFF:
        flag = "prompt lookup alone (-md lookup)" if best == LOOKUP else f"-md {_name(best)}"
        advice = f"Use {flag}: {outcome.speedup:.2f}× the speed of plain decoding."
    if not outcome.is_clear:
        tied = " and ".join(map(_name, outcome.tied))
        advice += f" There is no winner: it takes more --runs to tell {tied} apart."
    return advice


def _report(
    race: "Race", drafts: list["Draft"], target: str, warnings: list[str], as_json: bool
) -> None:
    from tui.bench.score import score
    from tui.engine.draft import OFF

    timings, outcome = race.timings, race.outcome
    if outcome is None:
        raise DeckError("No reply was long enough to time. Use other prompts, or a larger -n.")
    advice = _advice(outcome)
    rows = [
        (workload or _ALL, draft, result)
        for workload in (*dict.fromkeys(timing.workload for timing in timings), None)
        for draft in drafts
        if (result := score(timings, draft, workload))
    ]
    if as_json:
        output.print_json(
            {
                "model": target,
                "results": [
                    {"workload": workload, "draft": _name(draft), **asdict(result)}
                    for workload, draft, result in rows
                ],
                "failed": [
                    {"draft": _name(d.draft), "reason": d.reason} for d in race.failed_drafts
                ],
                "best": outcome.choice.setting,
                "level": [draft.setting for draft in outcome.tied],
                "recommendation": advice,
                "warnings": warnings,
            }
        )
        return
    output.print_table(
        ("workload", "draft", ">tok/s", ">speed-up", ">accepted", ">first token", "same text"),
        (
            (
                workload if draft == OFF else "",
                _name(draft),
                f"{result.tokens_per_second:.1f}",
                f"{result.speedup:.2f}×",
                "-" if result.acceptance is None else f"{result.acceptance:.0%}",
                f"{result.seconds_to_first_token:.2f} s",
                "yes" if result.same_text else "no",
            )
            for workload, draft, result in rows
        ),
    )
    for failed_draft in race.failed_drafts:
        print(text.one_line(f"{_name(failed_draft.draft)} failed: {failed_draft.reason}"))
    print(f"\n{text.one_line(advice)}")
