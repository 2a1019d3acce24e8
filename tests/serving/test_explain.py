import json

import tensorflow as tf

import tf_cpuopt
from tests.support import normal


def test_a_model_and_its_saved_form_are_explained_by_layer(network, exported):
    for subject in network, exported:
        rows = tf_cpuopt.explain(subject).rows
        layers = {layer.rpartition("/")[2] for row in rows for layer in row.fused_layers}
        assert {"stem", "stem_norm", "wide", "grouped", "head"} <= layers
        assert sum(row.fused.get("Conv2D", 0) for row in rows) == 3
        assert [(row.op, row.reason) for row in rows if row.runs_on != "tf_cpuopt"] == [
            ("Softsign", "no kernel for this op")
        ]


def test_with_inputs_it_shows_algorithms_and_times(network):
    report = tf_cpuopt.explain(network, normal(1, 64, 64, 3))
    ours = [row for row in report.rows if row.runs_on == "tf_cpuopt"]
    assert all(row.milliseconds and row.isa for row in ours) and "winograd" in ours[0].algorithm
    assert report.stock_ms and any("Conv" in op for op in report.stock_ms_by_op)
    assert json.loads(report.to_json())["share_of_time"] == report.share_of_time
    assert "Softsign" in str(report) and "instead of" in str(report)


def test_it_says_why_a_node_was_left():
    compiled = tf.function(lambda x: x @ x, jit_compile=True)

    def function(x):
        wide = tf.cast(x, tf.float64)
        return compiled(x), wide @ wide, tf.einsum("ii,ij->j", x, x)

    reasons = {(row.runs_on, row.reason) for row in tf_cpuopt.explain(function, tf.TensorSpec([30, 30])).rows}
    assert reasons >= {
        ("XLA", "compiled by XLA"),
        ("TensorFlow", "its inputs are not float32"),
        ("TensorFlow", "contraction: the equation is not a contraction"),
    }


def test_the_page_stands_alone_and_names_stay_text(tmp_path):
    def function(x):
        with tf.name_scope("a>b"):
            return tf.nn.relu(x @ x)

    page = tf_cpuopt.explain(function, normal(30, 30)).to_html(tmp_path / "report.html")
    assert page == (tmp_path / "report.html").read_text()
    assert "a&gt;b" in page and "a>b" not in page and page.count('class="bar"') == 2
    assert "src=" not in page and "href=" not in page
