"""From a table with identifiers, categories and gaps to its predictions."""

import csv
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from gpusvm import LinearSVC, load, save, to_sklearn
from gpusvm.estimators.preparation import Plan


@pytest.fixture(autouse=True)
def people(folder):
    rng, n = np.random.default_rng(0), 900
    frame = pd.DataFrame({"customer_id": np.arange(n) + 1000, "age": rng.integers(18, 80, n) * 1.0})
    frame["job"], frame["income"] = (
        rng.choice(["cook", "nurse", "1st mate"], n),
        rng.normal(5e4, 1e4, n),
    )
    score = (frame.age - 50) / 15 + 2 * (frame.job == "cook") + (frame.income - 5.5e4) / 1e4
    frame["outcome"] = np.where(score + rng.normal(0, 0.3, n) > 0, "stays", "=leaves")
    frame.loc[rng.random(n) < 0.05, "age"] = frame.loc[rng.random(n) < 0.05, "job"] = np.nan
    frame[:600].to_csv("people.csv", index=False)
    frame[600:].to_csv("new.csv", index=False)
    return frame


def rows_of(name):
    with open(name, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("command", ["train -c 10", "tune -c 1,10 -g 0.03,0.1"])
def test_two_commands_do_as_well_as_a_written_pipeline(gpusvm, people, command):
    trained = gpusvm(f"{command} --id customer_id people.csv m.gpusvm").out
    assert re.search(r"'age': numbers; \d+ gaps, flagged and filled with \d+", trained)
    assert "'job': 3 categories, one-hot" in trained
    assert ("Always guessing" in trained) == command.startswith("tune")
    printed = gpusvm("predict --id customer_id new.csv m.gpusvm out.csv").out.splitlines()
    (header, *rows), X, y = rows_of("out.csv"), people.iloc[:, 1:-1], people.outcome
    assert header == ["customer_id", "prediction"]
    assert [row[0] for row in rows] == [str(n) for n in range(1600, 1900)]
    assert {row[1] for row in rows} == {"stays", "'=leaves"}
    predicted = np.array([row[1].lstrip("'") for row in rows])
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), ["age", "income"]),
        (OneHotEncoder(), ["job"]),
    )
    written = make_pipeline(columns, SVC(C=10)).fit(X[:600], y[:600])
    assert (predicted == y[600:]).mean() >= written.score(X[600:], y[600:]) - 0.01

    right, stays = (predicted == y[600:]).to_numpy(), (y[600:] == "stays").to_numpy()
    assert printed[0].endswith(f"({right.sum()}/300) (classification)")
    shares = f"{right[stays].mean():.1%}", f"{right[predicted == 'stays'].mean():.1%}"
    assert printed[3].split() == ["stays", str(stays.sum()), *shares]
    assert printed[4].endswith(f"would score {max(stays.mean(), 1 - stays.mean()):.1%}")
    for model in load("m.gpusvm"), to_sklearn(load("m.gpusvm")):
        assert_array_equal(model.predict(X[600:]), predicted)
        assert_array_equal(model.predict(people[600:].iloc[:, ::-1]), predicted)


@pytest.mark.parametrize("command", ["train -v 3", "tune -v 3 -c 1 -g 0.1"])
def test_each_fold_learns_from_its_own_rows(gpusvm, monkeypatch, command):
    sizes, learn = [], Plan.learn
    monkeypatch.setattr(Plan, "learn", lambda X, kinds: sizes.append(len(X)) or learn(X, kinds))
    gpusvm(f"{command} -q --drop customer_id people.csv")
    assert sizes == [600, 400, 400, 400]


def test_an_identifier_stops_training_until_it_is_explained(gpusvm, refused, people):
    message = refused("train people.csv")
    assert "--id customer_id or --drop customer_id, or --keep customer_id" in message
    assert "4 features" in gpusvm("train --keep customer_id people.csv").out
    people.assign(customer_id=[f"c{n}" for n in people.index]).rename(
        columns={"customer_id": "full name"}
    ).to_csv("named.csv", index=False)
    assert "different text in every row" in refused("tune named.csv")
    assert "--drop 'full name'" in refused("train named.csv")
    people.rename(columns={"customer_id": "width"}).to_csv("plain.csv", index=False)
    assert "4 features" in gpusvm("train plain.csv").out


def test_new_rows_may_have_new_categories_and_gaps(gpusvm):
    gpusvm("train -b 1 --id 0 people.csv m.gpusvm")
    Path("odd.csv").write_text("job,who,age,income\n7,=1+1,70,\npilot,Zoë,70,5e4\ncook,-3,,9e4\n")
    assert (
        "2 categories that training lacked"
        in gpusvm("predict -b 1 --id who odd.csv m.gpusvm o").err
    )
    header, *rows = rows_of("o")
    assert header == ["who", "prediction", "probability =leaves", "probability stays"]
    assert [row[0] for row in rows] == ["'=1+1", "Zoë", "-3"]
    assert_allclose(np.array(rows)[:, 2:].astype(float).sum(axis=1), 1, atol=1e-5)
    assert rows[2][1] == "stays"
    gpusvm("predict odd.csv m.gpusvm o")
    assert len(rows_of("o")) == 3


def test_regression_is_set_against_the_mean(gpusvm, people):
    gpusvm("train -s 3 --label income --id customer_id people.csv m.gpusvm")
    last = gpusvm("predict new.csv m.gpusvm o").out.splitlines()[-1]
    assert last.endswith(f"always guessing the mean gives {people.income[600:].std(ddof=0):g}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("train --id customer_id people.csv m.model", "end the model's name in .gpusvm"),
        ("train --id nobody people.csv", "no column is named 'nobody'"),
        ("train --label age --drop age people.csv", "also given to --id or --drop"),
        ("train --id 0 two", "not a table"),
        ("scale --id customer_id people.csv", "missing value"),
        ("train --encoding klingon people.csv", "--encoding='klingon'"),
    ],
)
def test_mistakes_are_named(refused, line, cause):
    assert cause in refused(line)


@pytest.mark.parametrize(
    "scalers", [[StandardScaler()], [MinMaxScaler((0, 2)), StandardScaler(with_std=False)]]
)
def test_a_saved_pipeline_of_scalers_predicts_alike(gpusvm, scalers):
    frame = pd.read_csv("iris.csv")
    model = make_pipeline(*scalers, LinearSVC()).fit(X := frame.iloc[:, 1:], frame.species)
    save(model, "m.gpusvm")
    assert repr(load("m.gpusvm")) == repr(model)
    assert_array_equal(load("m.gpusvm").decision_function(X), model.decision_function(X))
    gpusvm("predict iris.csv m.gpusvm o")
    assert Path("o").read_text().split() == model.predict(X).tolist()
