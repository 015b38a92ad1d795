import json
import subprocess

import pytest


class Probe:
    """Runs model_probe, which prints what Ridge reads."""

    def __init__(self, program):
        self.program = program

    def start(self, *words, env=None, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen([self.program, *words], env=env, text=True, **pipes)

    def run(self, *words, **options):
        process = self.start(*words, **options)
        out, err = process.communicate(timeout=120)
        return subprocess.CompletedProcess(words, process.returncode, out, err)

    def __call__(self, *words, **options):
        done = self.run(*words, **options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    def refusal(self, *words, **options):
        """The message, which must be one line and no crash."""
        done = self.run(*words, **options)
        assert done.returncode == 1, done
        last = done.stderr.splitlines()[-1]
        assert last.startswith("error: ")
        return last


@pytest.fixture(scope="session")
def probe(build_dir):
    return Probe(build_dir / "tests/bin/model_probe")
