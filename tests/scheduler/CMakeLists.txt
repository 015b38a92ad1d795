ridge_test(scheduler SOURCES toy_worker.cc LINK ridge_scheduler ridge_engine)
