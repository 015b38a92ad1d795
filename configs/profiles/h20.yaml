# NVIDIA H20, by third parties' figures.
source: datasheet
tflops: 148
bandwidth: 4000 GB/s
memory: 96 GB
watts: 400
