# A mixed fleet to plan for. docs/planning.md describes the keys and the report.
#   ridge plan -c configs/plan.yaml --input 500-1800 --output 50-370

model: llama-8b-shape.json  # Or a folder, or a hub name, of which only config.json is downloaded.

placement:
  slo: {ttft: 1s, tpot: 10ms}

fleet:
  - {profile: l40s, count: 6}
  - {profile: h200, count: 2}
link_rate: 50GB/s
