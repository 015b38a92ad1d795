# NVIDIA RTX 4090, by third parties' figures.
source: datasheet
tflops: 165
bandwidth: 1008 GB/s
memory: 24 GB
watts: 450
price: 0.34
