"""Classify irises by regression on indicator columns, and see the middle class masked."""

import numpy as np
from sklearn.datasets import load_iris

import tlambda as tl
from tlambda.estimators import IndicatorClassifier

iris = load_iris(as_frame=True)
X, species = iris.data, iris.target_names[iris.target]

model = IndicatorClassifier().fit(X, species)
distances = np.linalg.norm(model.predict_indicators(X)[:, None] - np.eye(3), axis=2)
nearest = model.classes_[distances.argmin(axis=1)]
print("the largest indicator is the nearest target vector:", (model.predict(X) == nearest).all())

# A linear function cannot peak on the class that lies between the other two; a quadratic can.
for degree in 1, 2:
    powers = tl.polynomial(X, degree)
    model = IndicatorClassifier(tl.Ridge(), lam=0.01, scale="standard").fit(powers, species)
    wrong = model.predict(powers) != species
    counts = {str(name): int(wrong[species == name].sum()) for name in model.classes_}
    print(f"degree {degree}: training errors {counts}")
