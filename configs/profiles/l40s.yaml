# NVIDIA L40S
source: datasheet
tflops: 362
bandwidth: 864 GB/s
memory: 48 GB
watts: 350
price: 0.79
