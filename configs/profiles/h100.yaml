# NVIDIA H100 SXM: cuBLAS products of 8,192 rows, sustained, and a plain read.
source: measured
tflops: 683
bandwidth: 3231 GB/s
memory: 80 GB
watts: 700
price: 2.69
