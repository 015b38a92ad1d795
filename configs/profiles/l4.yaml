# NVIDIA L4
source: datasheet
tflops: 121
bandwidth: 300 GB/s
memory: 24 GB
watts: 72
price: 0.44
