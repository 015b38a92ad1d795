ridge_test(planner LINK ridge_planner)
