"""A numpy and pandas job that leaks each batch's table. The argument is the number of batches."""
import io
import sys

import numpy
import pandas

cache = []


def load_features(text):
    table = pandas.read_csv(io.StringIO(text))  # leak
    cache.append(table)
    return table


def score_features(table):
    means = table.groupby("user")[["price", "quantity"]].mean()
    return float(numpy.log1p(means.to_numpy()).sum())


def main(batch_count):
    rows = (f"user-{i % 997},{i * 0.25},{i % 13},{i},{-i}" for i in range(20000))
    text = "user,price,quantity,order,balance\n" + "\n".join(rows)
    print(sum(score_features(load_features(text)) for _ in range(batch_count)))


main(int(sys.argv[1]))
