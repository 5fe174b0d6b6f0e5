"""ROC curves and their uncertainties, two-sample tests, verdicts and scaling fits."""
