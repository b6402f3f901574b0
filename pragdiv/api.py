"""Everything that a notebook or a script imports. `Lab` is the place to start."""

from pragdiv.decoding.decoder import Describer
from pragdiv.decoding.rules import Rule
from pragdiv.errors import UserError
from pragdiv.games import Game, Referent, Turn, Utterance
from pragdiv.listeners.base import Listener, RankingListener, ScoringListener, Verdict
from pragdiv.listeners.memory import Remembering
from pragdiv.metrics.base import Metric, Scores, Submission
from pragdiv.notebook.lab import Lab
from pragdiv.reporting.results import Results
from pragdiv.rewards.base import Reward
from pragdiv.speakers.base import ScoredText, Speaker, TextSpeaker
from pragdiv.training.bag import BagDataModule, BagModule
from pragdiv.training.detector import DetectorDataModule, DetectorModule
from pragdiv.training.dialogue import DialogueDataModule, DialogueModule
from pragdiv.training.l0 import L0DataModule, L0Module
from pragdiv.training.mcn import McnDataModule, McnModule
from pragdiv.training.reward import RewardDataModule, RewardModule
from pragdiv.training.speaker import SpeakerDataModule, SpeakerModule
from pragdiv.training.text import NgramModule, ReconstructorModule, Seq2SeqModule
from pragdiv.training.vse import VseDataModule, VseModule

# In the order of docs/api.md.
__all__ = [  # noqa: RUF022
    "Lab", "Results",
    "Game", "Referent", "Turn", "Utterance", "UserError",
    "Rule", "Describer", "Metric", "Submission", "Scores",
    "Listener", "ScoringListener", "RankingListener", "Verdict", "Remembering",
    "Speaker", "TextSpeaker", "ScoredText",
    "SpeakerModule", "SpeakerDataModule", "VseModule", "VseDataModule", "L0Module", "L0DataModule",
    "BagModule", "BagDataModule", "McnModule", "McnDataModule", "DetectorModule", "DetectorDataModule",
    "DialogueModule", "DialogueDataModule", "Seq2SeqModule", "ReconstructorModule", "NgramModule",
    "Reward", "RewardModule", "RewardDataModule",
]  # fmt: skip
