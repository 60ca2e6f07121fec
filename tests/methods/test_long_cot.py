"""Budget forcing."""

from tests.support import build_method, create_scripted_context


def test_long_cot_replaces_the_end_of_a_thought_with_wait(mini_shop, llama_directory):
    def answer(request):
        return " fine.\n" if request.max_tokens < 40 else "Action: search[a]\n"

    context = create_scripted_context(mini_shop, llama_directory, answer, 1)
    method = build_method("long_cot", thought_tokens=40)
    (episode,) = context.run([method.episode(context, context.env.goals("test")[0])])
    assert episode.turns[0].thought.startswith("fine. Wait, fine. Wait,")
    assert episode.turns[0].action == "search[a]"
