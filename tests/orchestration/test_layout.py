import pytest

from eval_pipeline.core.project.project import Project
from eval_pipeline.orchestration.layout import Layout
from tests.support.orchestration import materialize, shown
from tests.support.shop import open_shop, shop_cases

JUDGE = {"kind": "judge", "model": "j", "prompt": "{{ output }}"}


@pytest.mark.parametrize(
    ("grader", "pool"),
    [
        ({"kind": "exact"}, None),
        (JUDGE, "endpoint_openai"),
        (JUDGE | {"api": "anthropic"}, "endpoint_anthropic"),
        (JUDGE | {"base_url": "http://127.0.0.1:8080/v1"}, "endpoint_127_0_0_1_8080"),
    ],
)
def test_a_suite_of_recorded_outputs_takes_the_pool_of_its_judge(repo, grader, pool):
    repo.draft([{"id": "a", "input": "q", "reference": "r"}], graders={"correct": grader})
    repo.record(s={"a": "r"})
    repo.freeze()
    assert Layout.of(Project.find(repo.root).suite("qa")).pool == pool


def test_conversations_take_the_pool_of_their_user_and_show_its_calls(repo, endpoint):
    open_shop(repo, endpoint, shop_cases(2), environment={"tools": None}, graders={"correct": {"kind": "contains"}})
    repo.write("app.py", "def answer(input):\n    return 'Done.'\n")
    repo.write("systems.yaml", {"s": {"kind": "python", "call": "app.py:answer"}})
    repo.freeze()
    port = endpoint.url.split(":")[-1].removesuffix("/v1")
    assert Layout.of(Project.find(repo.root).suite("qa")).pool == f"endpoint_127_0_0_1_{port}"
    assert shown(materialize(repo, "s", "grader_run_v1_0_0"))["grader_run_v1_0_0"]["simulated user calls"] == 2
