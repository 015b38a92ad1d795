# NVIDIA A100 80 GB
source: datasheet
tflops: 312
bandwidth: 2039 GB/s
memory: 80 GB
watts: 400
price: 1.39
