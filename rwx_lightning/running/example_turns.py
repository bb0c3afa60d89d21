"""What a run's chat template has the model write, as found by rendering example turns."""

from typing import Any

from transformers import PreTrainedTokenizerBase

from rwx_lightning.tokenizing.encoder import Encoder
from rwx_lightning.tokenizing.examples import EXAMPLE_REQUEST, ChatMessage, example_call, example_turn
from rwx_lightning.tokenizing.rendering import Renderer
from rwx_lightning.tokenizing.template import ChatTemplate, TemplateError
from rwx_lightning.tokenizing.turn_text import TurnText
from rwx_lightning.tokenizing.units import units

_ANSWER: ChatMessage = {"role": "assistant", "content": "Zanswer"}
_THOUGHT = {"reasoning_content": "Zthought", "thinking": "Zthought"}


class ExampleTurns:
    """Three turns, each through its stop token. One that the template cannot render is empty.

    Attributes:
        answer: Says `Zanswer`.
        reasoned: Thinks `Zthought`, and then says the same.
        call: Calls `Zname` with the argument `Zkey` set to `Zvalue`.
        prompt: The request and the generation prompt, which come before each of them.
        before_answer: What the template puts between the prompt and the answer, such as an empty think block.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase, source: str, variables: dict[str, Any]) -> None:
        self._encoder = Encoder(tokenizer, source)
        self.source = source
        self._tokenizer = tokenizer
        template = ChatTemplate(tokenizer, source, variables)
        self._renderer = Renderer(template, self._encoder.control_tokens)

        self.prompt, self.before_answer, self.answer = self._turn(_ANSWER)
        self.reasoned = self._turn(_ANSWER | _THOUGHT).target
        call = example_call(template.arguments('{"Zkey": "Zvalue"}'), "Zname")
        self.call = self._turn(example_turn(call)).target

    @property
    def control_tokens(self) -> list[int]:
        """The ids of those that the model writes."""
        written = self.answer + self.reasoned + self.call
        return sorted(self._id_of(token) for token in self._encoder.control_tokens if token in written)

    @property
    def stop_tokens(self) -> list[int]:
        """The ids of the control tokens that end a turn, an answer's first."""
        return [self._id_of(stop) for stop in self._stops() if stop in self._encoder.control_tokens]

    @property
    def stop_texts(self) -> list[str]:
        """The markers that end a turn but are no token of their own. Their last token also occurs in plain text."""
        return [stop for stop in self._stops() if stop not in self._encoder.control_tokens]

    def is_token(self, text: str) -> bool:
        return self._tokenizer.backend_tokenizer.token_to_id(text) is not None

    def _stops(self) -> list[str]:
        stops = [self._last_marker(turn) for turn in (self.answer, self.call) if turn]
        return list(dict.fromkeys(stops))

    def _last_marker(self, turn: str) -> str:
        endings = [token for token in self._encoder.control_tokens if turn.endswith(token)]
        return max(endings, key=len, default=units(turn)[-1])

    def _id_of(self, token: str) -> int:
        return int(self._tokenizer.backend_tokenizer.token_to_id(token))

    def _turn(self, turn: ChatMessage) -> TurnText:
        try:
            return self._renderer.turn([EXAMPLE_REQUEST, turn], None, 1, with_reasoning=True)
        except TemplateError:
            return TurnText("", "", "")
