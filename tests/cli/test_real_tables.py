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


@pytest.mark.parametrize(
    ("text", "outcome"),
    [
        ("region,2023,outcome\n" + "n,1,p\ns,2,q\n" * 9, "may be a header or data"),
        ("n,y,dem\ny,?,rep\n" * 9, "Read 18 rows of 2"),
        ("vote,next,party\n" + "n,y,dem\ny,?,rep\n" * 9, "Read 18 rows of 2"),
        ("age,city,y\n,Oslo,p\n" + "3,u,q\n" * 9, "Read 10 rows of 2"),
        ("x,true\n1,2\n3,4\n", "Read 2 rows of 1"),
        ("tags,x,y\n" + "1;b,2,p\na;c,3,q\n" * 9, "Read 18 rows of 2"),
        ("a;k;y\n" + "0,5;Golf 1.6 TDI;p\n1,5;Polo;q\n" * 2, "Read 4 rows of 2"),
        ("a,b,y,\n1,2,0,\n3,4,1,7\n5,6,1,\n7,8,0,\n", "line 3: 4 cells"),
        ('"a","b"\n"1.5","5","0"\n"2.7","6","1"\n', "line 1: 2 cells"),
    ],
)
def test_a_header_among_text_is_found_or_asked_for(attempt, text, outcome):
    Path("t.csv").write_text(text)
    assert outcome in "".join(attempt("train t.csv m.gpusvm")[1:])


@pytest.mark.parametrize("model", ["m.model", "m.gpusvm"])
def test_with_no_header_an_identifier_is_never_taken_for_a_feature(gpusvm, refused, model):
    Path("old.csv").write_text("".join(f"{100 + n},{n % 2 * 5},{n % 2}\n" for n in range(20)))
    Path("more.csv").write_text("7,5\n8,0\n")
    gpusvm(f"train --id 0 old.csv {model}")
    assert "give --id or --drop here too" in refused(f"predict more.csv {model} o")
    gpusvm(f"predict --id 0 more.csv {model} o")
    assert rows_of("o") == [["id", "prediction"], ["7", "1"], ["8", "0"]]


@pytest.mark.filterwarnings("error")
def test_a_loaded_model_reads_a_pandas_frame_as_the_command_does(gpusvm):
    Path("t.csv").write_text("k,x,y\n" + "None,1,p\nGas,1,q\n?,1,r\n" * 9)
    gpusvm("train t.csv m.gpusvm")
    frame, model = pd.read_csv("t.csv"), load("m.gpusvm")
    assert model.score(frame[["k", "x"]], frame.y) == 1
    assert model.predict(pd.DataFrame({"k": [np.nan], "x": [1]})).tolist() == ["p"]


def test_typed_columns_keep_their_meaning(gpusvm):
    frame = pd.DataFrame({"n": 1e10 + np.arange(12), "doors": pd.Categorical(list("235") * 4)})
    frame.assign(y=frame.doors == "3").to_parquet("t.parquet")
    assert "'doors': 3 categories" in gpusvm("train --id n t.parquet m.gpusvm").out
    gpusvm("predict --id n t.parquet m.gpusvm o")
    assert rows_of("o")[2] == ["10000000001", "True"]
    Path("t.csv").write_text("doors,y\n3,True\n2,\n")
    assert "some of the labels are missing" in gpusvm("predict t.csv m.gpusvm o").err
