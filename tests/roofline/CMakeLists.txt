ridge_test(roofline LINK ridge_roofline)
