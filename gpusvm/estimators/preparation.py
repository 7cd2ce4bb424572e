"""A table made ready for an SVM by scikit-learn's transformers: one-hot categories, filled gaps."""

from collections import Counter
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.impute import MissingIndicator, SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

from gpusvm.backends.base import NDArray

MOST_CATEGORIES = 100  # in a column. Rarer ones count as unseen
_GAP = ""  # its category


class Plan(NamedTuple):
    """All that is learnt of each column, as plain values."""

    categories: list[list[str] | None]  # None for a column of numbers
    fills: list[float]  # its median
    has_gaps: list[bool]

    @classmethod
    def learn(cls, X: NDArray, is_category: list[bool]) -> Self:
        plan = cls([], [], [])
        for column, of_words in zip(X.T, is_category, strict=True):
            present = column[column == column]
            plan.has_gaps.append(len(present) < len(column))
            commonest = Counter(present.tolist() if of_words else ()).most_common(MOST_CATEGORIES)
            plan.categories.append(sorted(word for word, _ in commonest) if of_words else None)
            has_median = len(present) and not of_words
            plan.fills.append(float(np.median(present.astype(float))) if has_median else 0.0)
        return plan

    @classmethod
    def of(cls, transformer: Any) -> Self | None:
        """The plan that gives this transformer, if there is one."""
        parts = {name: (part, own) for name, part, own in getattr(transformer, "transformers_", ())}
        if list(parts) != ["numbers", "gaps", "categories"]:
            return None
        kinds = [type(part) for part, _ in parts.values()]
        if kinds != [SimpleImputer, MissingIndicator, Pipeline]:
            return None
        count = transformer.n_features_in_
        plan = cls([None] * count, [0.0] * count, [False] * count)
        (imputer, numbers), (_, gaps), (encoder, words) = parts.values()
        if not all(
            type(own) is list and {*map(type, own)} <= {int} for own in (numbers, gaps, words)
        ):
            return None
        for place, column in enumerate(numbers):
            plan.fills[column], plan.has_gaps[column] = imputer.statistics_[place], column in gaps
        for place, column in enumerate(words):
            known = encoder[-1].categories_[place].tolist()
            plan.categories[column] = [word for word in known if word != _GAP]
            plan.has_gaps[column] = known[-1] == _GAP
        return plan if repr(plan.transformer()) == repr(transformer) else None

    def transformer(self, names: NDArray | None = None) -> ColumnTransformer:
        """Fitted, to one row from which it learns just this. With `names`, it expects frames."""
        numbers = [c for c, known in enumerate(self.categories) if known is None]
        words = {c: known for c, known in enumerate(self.categories) if known is not None}
        values = [known + [_GAP] * self.has_gaps[c] for c, known in words.items()]
        encoder = OneHotEncoder(categories=values, handle_unknown="ignore", sparse_output=False)
        filler = SimpleImputer(strategy="constant", fill_value=_GAP)
        parts = [
            ("numbers", SimpleImputer(strategy="median"), numbers),
            ("gaps", MissingIndicator(features="all"), [c for c in numbers if self.has_gaps[c]]),
            ("categories", make_pipeline(filler, encoder), list(words)),
        ]
        row = np.array(self.fills, object)
        row[list(words)] = [own[0] for own in values]
        fitted = ColumnTransformer(parts).fit(row[None])
        for _, part, own in fitted.transformers_ if names is not None else ():
            first = part[0] if isinstance(part, Pipeline) else part
            first.feature_names_in_ = np.asarray(names)[own]
        return fitted
