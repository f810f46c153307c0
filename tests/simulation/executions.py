"""The rollout state machine's executions. Each calls `step`, and then waits on a task token until it is answered."""

import itertools
from dataclasses import dataclass

TOKEN_SECONDS, HEARTBEAT_SECONDS = 6 * 3600, 240


@dataclass
class Execution:
    endpoint: str
    status: str = "RUNNING"
    token: str | None = None
    called_at: float = 0
    heard_at: float = 0


class Executions:
    def __init__(self, world):
        self._world, self._tokens, self.started = world, itertools.count(), {}

    def start(self, execution, endpoint, rollout):
        self._world.before_call()
        if execution not in self.started:
            self.started[execution] = Execution(endpoint)
            self._world.enqueue("step", execution)

    def answer(self, token, *, done):
        self._world.before_call()
        for name, execution in self.running().items():
            if execution.token == token:
                execution.token = None
                if done:
                    execution.status = "SUCCEEDED"
                else:
                    self._world.enqueue("step", name)

    def keep_waiting(self, token):
        for execution in self.running().values():
            if execution.token == token:
                execution.heard_at = self._world.now

    def status(self, execution):
        return self.started[execution].status if execution in self.started else None

    def running(self):
        return {name: execution for name, execution in self.started.items() if execution.status == "RUNNING"}

    def call_step(self, name):
        """Says whether the call needs no retry."""
        execution = self.started[name]
        if execution.status != "RUNNING":
            return True
        execution.token, execution.called_at = f"token-{next(self._tokens)}", self._world.now
        return self._world.product.step(execution.endpoint, name, execution.token)

    def time_out_tokens(self):
        for name, execution in self.running().items():
            silent = self._world.now - max(execution.called_at, execution.heard_at) > HEARTBEAT_SECONDS
            if execution.token and (silent or self._world.now - execution.called_at > TOKEN_SECONDS):
                self._world.enqueue("step", name)

    def end_all(self, status="FAILED"):
        """A status of ABORTED means that a person stopped them."""
        for execution in self.running().values():
            execution.status = status
