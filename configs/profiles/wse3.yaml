# Cerebras WSE-3, whose memory is SRAM, by third parties' figures. Ridge has no backend for it.
# The arithmetic rate may be for sparse products.
source: datasheet
tflops: 125000
bandwidth: 21000000 GB/s
memory: 44 GB
