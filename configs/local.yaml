# Two workers on this machine: one reads prompts, and the other writes the replies.
#   ridge serve -c configs/local.yaml
# docs/configuration.md describes every key.

model: HuggingFaceTB/SmolLM2-135M-Instruct  # A hub name, downloaded on first use, or a folder.

listen:
  grpc: "127.0.0.1:50051"  # Clients and joining workers both dial this address.

# Fixed roles split every request, so its KV travels from p0 to d0. With `role: auto`, the
# scheduler splits a request only when that pays.
workers:
  - name: p0
    device: auto  # A GPU if there is one, else the CPU. Or name one: cpu, cuda:0.
    role: prefill
  - name: d0
    device: auto
    role: decode
