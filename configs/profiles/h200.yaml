# NVIDIA H200: cuBLAS products of 8,192 rows, sustained, and a plain read.
source: measured
tflops: 671
bandwidth: 4700 GB/s
memory: 141 GB
watts: 700
price: 3.59
