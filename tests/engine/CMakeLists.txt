ridge_test(engine LINK ridge_engine)
