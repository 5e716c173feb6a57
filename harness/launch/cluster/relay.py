"""One attempt at a run: starts it on a node, and carries its files and messages to and fro."""

import contextlib
import json
import math
import secrets
import sys
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path

import ray
from ray.experimental import internal_kv

from ...probe.ray_hooks import DRIVERS, READY, SHARING, VARIABLE
from ...trace.manifest import Manifest
from ...trace.plan import RunFolder
from .. import workspace
from ..launcher import Job
from . import agent
from .messages import Kind, NodeLost, Order
from .mirror import Mirror, listing
from .nodes import Node, Nodes, Seat, live_nodes
from .replica import Addition, Replica
from .shipment import Shipment

_POLL_SECONDS = 0.03
_NOTE_EVERY = 15
_DYING_SECONDS = 1


@dataclass
class _Member:
    node: Node
    #: None if the node sees the very folder that the harness does.
    directory: Mirror | None = None
    unheard: list[Addition] = field(default_factory=list)


class Relay:
    def __init__(self, order: Order, client: Connection, nodes: Nodes) -> None:
        self._order, self._client, self._nodes = order, client, nodes
        self._shipment = Shipment(order, nodes.home)
        name = secrets.token_hex(6)
        self._there = RunFolder(nodes.home / "runs" / name / "run")
        self._here = Replica(order.root)
        self._mark = order.directory.with_name(f".harness-{name}")
        self._key = str(self._there.root).encode()
        self._directory_at_start = listing(order.directory)
        #: The host comes first.
        self._members: list[_Member] = []
        self._history: list[Addition] = []
        self._has_paused = False
        self._waited = 0

    def run(self) -> None:
        order, nodes, folder = self._order, self._nodes, self._here.folder
        for part in (folder.trace, folder.state, folder.control):
            workspace.remove(part)
        folder.prepare(order.job.plan)
        self._here.news()
        # A restart goes where its training was, for what that may have left outside {dir}.
        preferred = nodes.last_host.get(order.directory)
        with nodes.seat(order.resources, preferred, self._wait_for_seat) as seat:
            nodes.last_host[order.directory] = seat.node
            alive = set(live_nodes())
            try:
                self._mark.touch()
                internal_kv._internal_kv_put(self._key, b"")
                self._start(seat)
                self._supervise(seat)
                manifest = self._collect()
                if manifest.ending == "exited" and manifest.exit_status:
                    # A machine that is shutting down may end the script before the agent.
                    self._rest(_DYING_SECONDS)
                    self._exchange()
                for member in self._members:
                    Mirror(folder.state, member.node.call, self._there.state).pull()
            finally:
                self._leave()
        if self._is_driver and manifest.ending in ("exited", "timed out") and manifest.exit_status:
            # It may have failed for a worker whose node was gone before that could report.
            nodes.require_all(alive)

    def can_be_repeated(self) -> bool:
        """Not once a check has seen it. And a driver might wait for ever for the lost node."""
        is_untouched = listing(self._order.directory) == self._directory_at_start
        return is_untouched and not (self._has_paused or self._is_driver)

    @property
    def _host(self) -> Node:
        return self._members[0].node

    @property
    def _is_driver(self) -> bool:
        return bool(self._here.folder.posted(DRIVERS))

    def _start(self, seat: Seat) -> None:
        self._admit(seat.node)
        self._here.folder.output.write_text(f"training-harness: on Ray node {self._host.name}\n")
        self._host.call(Path.touch, self._there.root.with_name(READY))
        self._ask("ready")
        code = self._nodes.home / "code"
        self._host.call(agent.start, self._there.root, self._job(seat), sys.executable, code)

    def _supervise(self, seat: Seat) -> None:
        is_seated = True
        while not (report := self._exchange()[0]).is_over:
            if report.waiting:
                self._host.call(agent.answer, self._there.root, self._at_point(report.waiting))
                continue
            if self._is_driver:
                for id in self._knocking() - {member.node.id for member in self._members}:
                    self._welcome(id)
            if is_seated and self._is_driver:
                # Its workers ask for what they need, and may need just what it holds.
                seat.release()
                is_seated = False
            self._rest(_POLL_SECONDS)

    def _job(self, seat: Seat) -> Job:
        order, job = self._order, self._order.job
        command = self._shipment.command(job.command)
        given = {"TRAINING_HARNESS_CACHE": str(self._nodes.home / "cache"), **command.variables}
        variables = {
            "OMP_NUM_THREADS": str(max(1, math.floor(order.resources["CPU"]))),
            **given,
            "CUDA_VISIBLE_DEVICES": ",".join(seat.gpus),
            "RAY_ADDRESS": ray.get_runtime_context().gcs_address,
            VARIABLE: json.dumps(sorted(given)),
        }
        checkpoint, plan = job.checkpoint, job.plan
        if checkpoint and not checkpoint.is_relative_to(order.directory):
            checkpoint = self._there.root.with_name("checkpoint") / checkpoint.name
        if plan.restore_from:
            plan = replace(plan, restore_from=str(self._there.root.with_name("kept")))
        return replace(
            job,
            command=replace(command, variables=variables),
            plan=plan,
            cwd=self._shipment.cwd,
            directory=order.directory,
            checkpoint=checkpoint,
            # The host hears of every rank.
            is_part=False,
        )

    def _admit(self, id: str) -> _Member:
        """Give a node the files that the run may read."""
        order, job, node = self._order, self._order.job, self._nodes.get(id)
        member = _Member(node, unheard=list(self._history))
        self._members.append(member)
        node.call(agent.make_folder, self._there.root.parent)
        with self._nodes.copying:
            for root, place in self._shipment.places.items():
                node.call(agent.make_folder, place)
                copy = node.copies.setdefault(place, Mirror(root, node.call, place))
                copy.push(self._shipment.contents[root])
        if node.call(agent.make_directory, order.directory, self._mark):
            member.directory = Mirror(order.directory, node.call, order.directory)
            member.directory.push()
        if job.checkpoint and not job.checkpoint.is_relative_to(order.directory):
            parent = job.checkpoint.parent
            names = [job.checkpoint, *job.checkpoint.rglob("*")]
            chosen = listing(parent, [str(each.relative_to(parent)) for each in names])
            Mirror(parent, node.call, self._there.root.with_name("checkpoint")).push(chosen)
        if job.plan.restore_from:
            kept = RunFolder(self._there.root.with_name("kept"))
            Mirror(RunFolder(Path(job.plan.restore_from)).state, node.call, kept.state).push()
        return member

    def _knocking(self) -> set[str]:
        """The nodes on which workers of the run have started."""
        keys = internal_kv._internal_kv_list(self._key + b" ")
        return {key.decode().rpartition(" ")[2] for key in keys}

    def _welcome(self, id: str) -> None:
        node = self._admit(id).node
        node.call(agent.join, self._there.root, self._host.call(RunFolder.read_plan, self._there))
        self._exchange()
        node.call(Path.touch, self._there.root.with_name(READY))

    def _exchange(self) -> list[agent.Report]:
        self._spread(self._here.news(), None)
        reports = []
        for member in self._members:
            heard, member.unheard = member.unheard, []
            reports.append(member.node.call(agent.exchange, self._there.root, heard))
            self._here.keep(reports[-1].records)
            self._here.hear(reports[-1].news)
            self._spread(reports[-1].news, member)
        return reports

    def _spread(self, news: list[Addition], origin: _Member | None) -> None:
        self._history += news
        for member in self._members:
            member.unheard += news if member is not origin else []

    def _at_point(self, point: str) -> bool:
        if point.startswith(SHARING):
            self._pull_directory()
            for member in self._members:
                if member.directory:
                    member.directory.push()
            return True
        self._collect()
        self._has_paused = True
        go_on = self._ask("waiting", point)
        # What the check has posted must be there before the run goes on.
        self._exchange()
        return go_on

    def _collect(self) -> Manifest:
        """Bring the run's folders here up to date. Every node that took part has to answer."""
        # Others may be writing on, so this stops once no file is far behind.
        while any(report.is_behind for report in self._exchange()):
            pass
        self._pull_directory()
        manifest, at_home = (
            self._host.call(Manifest.read, self._there.trace),
            self._shipment.at_home,
        )
        command = list(map(at_home, manifest.command))
        replace(manifest, command=command, cwd=at_home(manifest.cwd)).write(self._here.folder.trace)
        return manifest

    def _pull_directory(self) -> None:
        for member in self._members:
            if member.directory:
                member.directory.pull()

    def _leave(self) -> None:
        self._mark.unlink(missing_ok=True)
        internal_kv._internal_kv_del(self._key, del_by_prefix=True)
        for member in self._members:
            with contextlib.suppress(NodeLost):
                member.node.call(agent.leave, self._there.root, self._order.directory, self._mark)

    def _wait_for_seat(self) -> None:
        self._rest(0)
        self._waited += 1
        if self._waited % _NOTE_EVERY == 0:
            self._client.send(("note", f"no node has been free for {self._waited} s"))

    def _ask(self, kind: Kind, value: str | None = None) -> bool:
        self._client.send((kind, value))
        return bool(self._client.recv())

    def _rest(self, seconds: float) -> None:
        if self._client.poll(seconds):
            raise EOFError("the harness has hung up")
