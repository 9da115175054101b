import pytest
import torch

from adapt.data.translation_prompt import PLAIN_REQUEST, PromptEncoder, TranslationPrompt
from tests.tiny_models import save_base, save_tokenizer, tiny_model

PROMPT = TranslationPrompt(
    pivot="eng", languages={"eng": "English", "spa": "Spanish"}, chat=False, wording=PLAIN_REQUEST
)
LEARNT = {
    "A dog runs.": "Un perro corre.",
    "A cat eats.": "Un gato come.",
    "No, no, no, no!": "Ya, ya, ya, ya!",
    "I have 11.": "Tengo 11 ya.",
}


@pytest.fixture(scope="session")
def babbler(tmp_path_factory):
    """A model with random weights, which loops and knows nothing of terms or placeholders."""
    folder = save_base(tmp_path_factory.mktemp("babbler"), tiny_model(max_position_embeddings=512))
    PROMPT.save(folder)
    return folder


@pytest.fixture(scope="session")
def learner(tmp_path_factory):
    """A model that has learnt a few sentences by heart, and that is unsure whether the dog is a `lobo`."""
    folder = save_tokenizer(tmp_path_factory.mktemp("learner"))
    encoder = PromptEncoder.open(PROMPT, folder)
    pairs = [(*pair, "spa") for pair in LEARNT.items()] + [("Un gato come.", "A cat eats.", "eng")]
    examples = [encoder.example(*pair) for pair in pairs]
    for answer in ("Un perro corre.", "Un perro corre.", "Un lobo corre."):
        examples.append(encoder.example("A dog runs.", answer, "spa", [("dog", "lobo")]))
    columns = [[torch.tensor(part) for part in parts] for parts in zip(*examples, strict=True)]
    ids, is_answer = (torch.nn.utils.rnn.pad_sequence(column, batch_first=True) for column in columns)
    model = tiny_model(max_position_embeddings=512)
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(150):
        optimizer.zero_grad()
        model(ids, labels=ids.masked_fill(~is_answer, -100)).loss.backward()
        optimizer.step()
    PROMPT.save(save_base(folder, model))
    return folder
