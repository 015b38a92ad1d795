# NVIDIA B200
source: datasheet
tflops: 2250
bandwidth: 7700 GB/s
memory: 180 GB
watts: 1000
price: 5.98
