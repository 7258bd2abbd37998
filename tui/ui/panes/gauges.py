"""The gauges pane, and the one-line strip that replaces it on a narrow screen."""

from collections.abc import Iterator, Sequence

from rich.text import Text
from textual.app import ComposeResult

from tui.base.text import one_line, size
from tui.engine.events import Pairing
from tui.monitor.readings import Gpu, Memory
from tui.session.client_replies import ClientReply
from tui.session.snapshot import Serving, Snapshot
from tui.ui.keys import Keymap
from tui.ui.panes import speed_charts
from tui.ui.panes.pane import Pane, SnapshotView
from tui.ui.stats_style import ACCEPTANCE_ROLE, SPEED_ROLE
from tui.ui.themes import Palette
from tui.ui.widgets.lines import bar, left_and_right

_UNAVAILABLE = "n/a"
_HOT, _TOO_HOT = 80, 90
_MIN_BAR_WIDTH = 6
_MIN_NON_GPU_ROWS = 16
_MAX_REQUESTS_SHOWN = 4
_VALUE_WIDTH = len(" 100% accepted")


def _usage_role(share: float, normal: str = "foreground") -> str:
    return "error" if share >= 0.95 else "warning" if share >= 0.85 else normal


def _usage(used: int | None, total: int | None, palette: Palette) -> Text:
    if used is None or not total:
        return Text(_UNAVAILABLE, palette["muted"])
    return Text(f"{size(used)}/{size(total)}", palette[_usage_role(used / total)])


def _format_reading(value: float | None, unit: str) -> str:
    return _UNAVAILABLE if value is None else f"{value:.0f}{unit}"


class Gauges(SnapshotView):
    _width = 0

    def redraw_key(self, snapshot: Snapshot) -> object:
        # During a reply, the machine's readings trigger a redraw once a second.
        final_stats = None if snapshot.writing else snapshot.last_stats
        serving = snapshot.serving
        requests = serving and (
            serving.requests,
            [(r.number, not r.stats) for r in serving.replies],
        )
        machine, pairing = snapshot.machine, snapshot.pairing
        return machine, pairing, final_stats, snapshot.read_ahead, requests

    def draw(self, width: int, height: int) -> list[Text]:
        readings, self._width = self.snapshot.machine.readings, width
        gpus = [list(self._gpu(index, gpu)) for index, gpu in enumerate(readings.gpus)]
        if gpus and sum(map(len, gpus)) > height - _MIN_NON_GPU_ROWS:
            gpus = [[self._brief_gpu(index, gpu) for index, gpu in enumerate(readings.gpus)]]
        sections = [
            list(self._memory(readings.memory)),
            self._meter(
                "CPU" if gpus else "CPU, no GPU",
                readings.cpu,
                _format_reading(readings.cpu and 100 * readings.cpu, "%"),
            ),
            *gpus,
            self._context_usage(),
        ]
        if serving := self.snapshot.serving:
            sections.append(list(self._requests(serving)))
        spare_rows = height - sum(map(len, sections))
        sections += speed_charts.sections(
            self.snapshot, self.palette, width, spare_rows, len(sections)
        )
        has_gaps = sum(len(section) + 1 for section in sections) <= height + 1
        gap = [Text()] if has_gaps else []
        return [line for section in sections for line in (*section, *gap)][:height]

    def _line(self, name: str, value: Text) -> Text:
        return left_and_right(Text(one_line(name), "bold"), value, self._width)

    def _meter(
        self, name: str, share: float | None, value: str, role: str = "accent", more: float = 0
    ) -> list[Text]:
        """A name, a bar and a value in one row, or in two if the bar doesn't fit in one.

        `more` is a further share, which is drawn dashed.
        """
        bar_width = self._width - len(name) - max(len(value), 4) - 2
        parts = [(share or 0, "━", self.palette[role]), (more, "╍", self.palette[role])]
        rest = self.palette["border"]
        if bar_width < _MIN_BAR_WIDTH:
            return [self._line(name, Text(value)), bar(parts, self._width, rest)]
        return [self._line(name, Text.assemble(bar(parts, bar_width, rest), f" {value:>4}"))]

    def _memory_breakdown(
        self, parts: Sequence[tuple[str, int, str, str]], used: int, total: int
    ) -> Iterator[Text]:
        """A stacked bar and its legend. Each part is (name, bytes, glyph, colour role).

        The rest of `used` is attributed to other programs.
        """
        palette = self.palette
        others = max(used - sum(part[1] for part in parts), 0)
        parts = [
            *parts,
            ("others" if parts else "used", others, "╍", _usage_role(used / total, "muted")),
        ]
        shares = ((count / total, glyph, palette[role]) for _, count, glyph, role in parts)
        yield bar(shares, self._width, palette["border"])
        for name, count, glyph, role in parts if len(parts) > 1 else ():
            left = Text.assemble((f"{glyph} ", palette[role]), (name, palette["muted"]))
            yield left_and_right(left, Text(size(count), palette["muted"]), self._width)

    def _memory(self, memory: Memory | None) -> Iterator[Text]:
        if memory is None:
            yield self._line("RAM", _usage(None, None, self.palette))
            return
        pairing = self.snapshot.pairing
        parts = []
        # An MTP head inside the target's file is counted under the draft, not the target.
        head_bytes = sum(loaded.borrowed_bytes for loaded in pairing.drafts)
        for name, role, models, head_adjustment in (
            ("target", "accent", [pairing.target] if pairing.target else [], -head_bytes),
            ("draft", "draft", pairing.drafts, head_bytes),
        ):
            if models:
                # The compute buffers are counted with the KV cache.
                cache_bytes = sum(loaded.ram.kv_cache + loaded.ram.compute for loaded in models)
                weights = sum(loaded.ram.weights for loaded in models) + head_adjustment
                experts = sum(loaded.expert_bytes for loaded in models)
                parts.append((name, weights - experts, "━", role))
                if experts:
                    parts.append((f"{name} experts", experts, "┅", role))
                parts.append((f"{name} KV cache", cache_bytes, "═", role))
        if pairing.projector and pairing.projector.ram.total:
            parts.append(("projector", pairing.projector.ram.total, "┅", "lookup"))
        used = ram_used(memory, pairing)
        yield self._line(
            "RAM limit" if memory.limited else "RAM", _usage(used, memory.total, self.palette)
        )
        yield from self._memory_breakdown(parts, used, memory.total)
        if memory.swap_total:
            name = "Swapping" if self.snapshot.machine.readings.swapping else "Swap"
            yield self._line(name, _usage(memory.swap_used, memory.swap_total, self.palette))

    def _gpu(self, index: int, gpu: Gpu) -> Iterator[Text]:
        palette = self.palette
        if gpu.vendor == "worker":
            yield self._line(gpu.name, Text())
        else:
            name = f"GPU{index} {gpu.name.removeprefix('NVIDIA ').removeprefix('GeForce ')}"
            yield from self._meter(
                name, gpu.load and gpu.load / 100, _format_reading(gpu.load, "%")
            )
        if gpu.unified:
            yield Text("memory is counted as RAM", palette["muted"])
        else:
            name = "memory" if gpu.vendor == "worker" else "VRAM"
            yield left_and_right(Text(name), _usage(gpu.used, gpu.total, palette), self._width)
            if gpu.used is not None and gpu.total:
                parts = (
                    []
                    if gpu.process_used is None
                    else [("draftdeck", gpu.process_used, "━", "accent")]
                )
                yield from self._memory_breakdown(parts, gpu.used, gpu.total)
        if gpu.vendor in ("nvidia", "amd"):
            celsius = gpu.celsius or 0
            heat = "error" if celsius >= _TOO_HOT else "warning" if celsius >= _HOT else "muted"
            power = _format_reading(gpu.watts, " W") + (
                f"/{gpu.watt_limit:.0f} W" if gpu.watt_limit else ""
            )
            left = Text(f"temp {_format_reading(gpu.celsius, '°C')}", palette[heat])
            yield left_and_right(left, Text(power, palette["muted"]), self._width)

    def _brief_gpu(self, index: int, gpu: Gpu) -> Text:
        name = (
            gpu.name if gpu.vendor == "worker" else f"GPU{index} {_format_reading(gpu.load, '%')}"
        )
        return self._line(name, _usage(gpu.used, gpu.total, self.palette))

    def _context_usage(self) -> list[Text]:
        loaded, used = self.snapshot.pairing.target, self.snapshot.context_used
        if loaded is None:
            is_asleep = self.snapshot.serving and self.snapshot.serving.is_asleep
            return self._meter("Context", None, "asleep" if is_asleep else "no model")
        replies = self.snapshot.serving.replies if self.snapshot.serving else ()
        used += sum(reply.context_used for reply in replies if reply.pairing.target == loaded)
        used = min(used, loaded.n_ctx)  # they may share a prefix
        share = used / loaded.n_ctx
        ahead = max(read.cached + read.done - used, 0) if (read := self.snapshot.read_ahead) else 0
        value = f"{used:,}{f'+{ahead:,}' if ahead else ''}/{loaded.n_ctx:,}"
        more = ahead / loaded.n_ctx
        return self._meter("Context", share, value, _usage_role(share + more, "accent"), more)

    def _requests(self, serving: Serving) -> Iterator[Text]:
        """Each reply to a client that is in progress."""
        muted, replies = self.palette["muted"], serving.replies
        state = f"{serving.waiting} waiting" if serving.waiting else "" if replies else "none"
        yield self._line("Requests", Text(state, muted))
        for reply in replies[:_MAX_REQUESTS_SHOWN]:
            yield from self._request(reply)
        if len(replies) > _MAX_REQUESTS_SHOWN:
            yield Text(f"and {len(replies) - _MAX_REQUESTS_SHOWN} more", muted)

    def _request(self, reply: ClientReply) -> Iterator[Text]:
        """What it does and how fast, then a bar: the prefill's progress, or the acceptance."""
        palette, stats, prefill = self.palette, reply.stats, reply.prefill
        doing = f"{stats.tokens:,} tok" if stats else "reading"
        speed = stats.tokens_per_second if stats else reply.prefill_speed
        yield left_and_right(
            Text.assemble((f"#{reply.number} ", palette["muted"]), doing),
            Text(f"{speed:.{speed < 100:d}f} tok/s" if speed else "", palette[SPEED_ROLE]),
            self._width,
        )
        if not stats:
            share, role = prefill.done / max(prefill.total, 1), "accent"
            value = f"{share:.0%} of {prefill.total:,}"
        else:
            share, role = stats.acceptance or 0, ACCEPTANCE_ROLE
            value = "no guesses" if stats.acceptance is None else f"{share:.0%} accepted"
        meter = bar([(share, "━", palette[role])], self._width - _VALUE_WIDTH, palette["border"])
        yield left_and_right(meter, Text(value, palette["muted"]), self._width)


def ram_used(memory: Memory, pairing: Pairing) -> int:
    """RAM in use, plus the memory-mapped weights, which the OS counts as free but a model needs."""
    mapped = sum(loaded.ram.total - loaded.private_bytes for loaded in pairing.in_memory)
    return memory.used if memory.limited else min(memory.used + mapped, memory.total)


class GaugesPane(Pane):
    def __init__(self, snapshot: Snapshot, keys: Keymap) -> None:
        super().__init__("gauges", snapshot, keys)
        self._gauges = Gauges(snapshot)
        self.set_titles("Gauges")

    def compose(self) -> ComposeResult:
        yield self._gauges

    def show(self, snapshot: Snapshot) -> None:
        self._gauges.show(snapshot)


class GaugeStrip(SnapshotView):
    def redraw_key(self, snapshot: Snapshot) -> object:
        return snapshot.machine, snapshot.pairing, snapshot.context_used, bool(snapshot.writing)

    def draw(self, width: int, height: int) -> list[Text]:
        machine, pairing, palette = self.snapshot.machine, self.snapshot.pairing, self.palette
        memory, gpus = machine.readings.memory, machine.readings.gpus
        used, total = (ram_used(memory, pairing), memory.total) if memory else (None, None)
        ram = _usage(used, total, palette)
        parts = [Text.assemble(("RAM ", palette["muted"]), ram), Text("no GPU", palette["muted"])]
        if gpus:
            known = [gpu for gpu in gpus if gpu.used is not None and gpu.total and not gpu.unified]
            vram = _usage(
                sum(g.used or 0 for g in known), sum(g.total or 0 for g in known), palette
            )
            loads = [gpu.load for gpu in gpus if gpu.load is not None]
            load = f"{max(loads)}% " if loads else ""
            parts[1] = Text.assemble(("GPU ", palette["muted"]), load, vram)
        if (filled := self.snapshot.context_used) and pairing.target:
            share = filled / pairing.target.n_ctx
            context = (f"{share:.0%}", palette[_usage_role(share)])
            parts.append(Text.assemble(("context ", palette["muted"]), context))
        if (stats := speed_charts.latest_stats(self.snapshot)) and stats.tokens_per_second:
            parts.append(Text(f"{stats.tokens_per_second:.1f} tok/s", palette[SPEED_ROLE]))
        draft = one_line(pairing.draft.label)
        right = Text.assemble(("draft ", palette["muted"]), (draft, palette["draft"]))
        return [left_and_right(Text("   ").join(parts), right if pairing.target else Text(), width)]
