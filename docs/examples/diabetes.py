"""Select among the ten predictors of the diabetes data, and print the ranked models."""

from sklearn.datasets import load_diabetes

from sk_aic import AICSubsetSelector

X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
selector = AICSubsetSelector().fit(X, y)
print(selector.summary())
