"""Downloads the suites, runs each against a fresh broker, and judges the results."""
