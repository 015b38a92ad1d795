ridge_test(transfer_gpu LINK ridge_test_peer)
set_tests_properties(transfer_gpu PROPERTIES LABELS gpu)
