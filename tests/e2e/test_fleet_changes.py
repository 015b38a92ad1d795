"""Workers that join, leave, die and freeze while requests run."""

import itertools
import os
import signal

import grpc
import pytest

from support.fleet import is_running, run_ridge, split_workers, token_ids, wait_until

REQUEST = {"prompt": list(range(3000, 3400)), "max_tokens": 60, "ignore_eos": True}


@pytest.fixture(scope="module")
def expected(colocated):
    return list(colocated.generate(**REQUEST).token_ids)


def serving(fleet):
    from grpc_health.v1 import health_pb2, health_pb2_grpc

    response = health_pb2_grpc.HealthStub(fleet.channel).Check(health_pb2.HealthCheckRequest())
    return response.status == health_pb2.HealthCheckResponse.SERVING


@pytest.mark.parametrize(
    ("victim", "tokens_first", "how"),
    [
        ("p0", 0, signal.SIGKILL),
        ("d0", 0, signal.SIGKILL),
        ("d0", 3, signal.SIGKILL),
        ("p0", 0, signal.SIGSTOP),
    ],
)
def test_a_reply_goes_on_when_its_worker_is_lost(start, expected, victim, tokens_first, how):
    with start(split_workers()) as fleet:
        pid = fleet.workers()[victim].pid
        stream = fleet.stream(**REQUEST)
        chunks = list(itertools.islice(stream, tokens_first))
        wait_until(lambda: fleet.workers()["d0"].pages_in_use, "pages are granted")
        os.kill(pid, how)
        chunks += stream

        assert token_ids(chunks) == expected
        assert chunks[-1].placement.restarts >= 1
        assert victim not in (chunks[-1].placement.prefill, chunks[-1].placement.decode)
        fleet.wait_until_idle()
        wait_until(lambda: not is_running(pid), "the worker is gone")


def test_either_role_can_restart_alone(start, expected):
    with start([]) as fleet:
        assert not (fleet.status().ready or serving(fleet))
        roles = {"p0": "prefill", "d0": "decode"}
        processes = {name: fleet.join(name, "--role", role) for name, role in roles.items()}
        assert fleet.status().ready and serving(fleet)
        for name, role in roles.items():
            processes[name].terminate()
            assert processes[name].wait() == 0
            wait_until(lambda name=name: name not in fleet.workers(), "it leaves")
            fleet.join(name, "--role", role)
            reply = fleet.generate(**REQUEST)
            assert reply.token_ids == expected
            assert (reply.placement.prefill, reply.placement.decode) == ("p0", "d0")


def test_requests_end_when_the_last_worker_dies(start):
    with start([{"name": "w0", "kv_tokens": 480}]) as fleet:
        running, waiting = fleet.stream(**REQUEST), fleet.stream(**REQUEST, cache_salt="other")
        wait_until(lambda: fleet.status().queued == 1, "one request waits for pages")
        os.kill(fleet.workers()["w0"].pid, signal.SIGKILL)
        for call in (lambda: list(running), lambda: list(waiting), lambda: fleet.generate("hi")):
            with pytest.raises(grpc.RpcError) as failure:
                call()
            assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
            assert "no worker is ready" in failure.value.details()
        assert not serving(fleet)


def test_a_small_pool_bounds_the_reply_and_the_queue_refuses_when_full(start):
    with start([{"kv_tokens": 96}], placement={"max_queue": 1}) as fleet:
        with pytest.raises(grpc.RpcError, match="97 tokens.*holds 96"):
            fleet.generate([5] * 97)

        # Frozen, so that the first request is certain to hold the pool while the others come.
        pid = fleet.workers()["w0"].pid
        os.kill(pid, signal.SIGSTOP)
        first = fleet.stream([5] * 80, ignore_eos=True)
        wait_until(lambda: fleet.status().running, "the first starts")
        second = fleet.stream([6] * 80, max_tokens=2)
        wait_until(lambda: fleet.status().queued, "the second waits")
        with pytest.raises(grpc.RpcError) as refusal:
            fleet.generate([7] * 80)
        os.kill(pid, signal.SIGCONT)

        assert refusal.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
        last = list(first)[-1]
        assert (last.finish_reason, last.usage.completion_tokens) == ("length", 17)
        assert len(token_ids(second)) == 2


def test_a_worker_with_other_weights_or_a_taken_name_is_refused(
    split, build_dir, default_model, tmp_path
):
    for name in ("config.json", "tokenizer.json"):
        (tmp_path / name).symlink_to(default_model / name)
    weights = bytearray((default_model / "model.safetensors").read_bytes())
    weights[-1000::2] = bytes(500)  # The final norm, as a fine-tune might change it.
    (tmp_path / "model.safetensors").write_bytes(weights)

    for flags, message in [
        (["--model-folder", tmp_path], "checkpoint fingerprint"),
        (["--name", "d0"], "d0 has already joined"),
    ]:
        result = run_ridge(build_dir, "worker", "--join", split.address, "--device=cpu", *flags)
        assert result.returncode == 1
        assert message in result.stderr
    with pytest.raises(grpc.RpcError, match="protocol version 99"):
        split.call("fleet.Fleet.Describe", protocol_version=99)
    assert set(split.workers()) == {"p0", "d0"}


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_stopping_serve_ends_its_streams_and_leaves_no_worker(start, how):
    with start(split_workers()) as fleet:
        pids = [worker.pid for worker in fleet.workers().values()]
        stream = fleet.stream("Hello", ignore_eos=True)
        next(stream)
        os.kill(pids[0], signal.SIGSTOP)
        fleet.server.send_signal(how)
        with pytest.raises(grpc.RpcError) as failure:
            list(stream)
        assert failure.value.code() == grpc.StatusCode.UNAVAILABLE
        assert fleet.server.wait() == (-how if how == signal.SIGKILL else 0)
        wait_until(lambda: not any(map(is_running, pids)), "the workers are gone")
