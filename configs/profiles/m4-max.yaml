# Apple M4 Max, by third parties' figures. Ridge has no backend for its GPU.
source: datasheet
tflops: 34
bandwidth: 546 GB/s
memory: 128 GB
watts: 140
