# NVIDIA DGX Spark, by third parties' figures. The arithmetic rate is approximate.
source: datasheet
tflops: 100
bandwidth: 273 GB/s
memory: 128 GB
