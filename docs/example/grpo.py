"""A few steps of TRL's GRPO trainer, paid by pragdiv's rewards. It needs `pip install 'pragdiv[trl]'`.

python train.py dataset=e2e model=reconstructor
python docs/example/grpo.py --steps 5
"""

import argparse

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from pragdiv.api import Lab

parser = argparse.ArgumentParser(description="Tunes a language model on E2E's training inputs.")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=5)
parser.add_argument("--folder", default="outputs/grpo", help="where the tuned model is saved")
arguments = parser.parse_args()

lab = Lab(dataset="e2e")
games = lab.games(split="train")
reward = lab.reward(games, {"cider": 1, "listener": 1, "word_cost": 0.01})

# TRL hands every other column to the reward, which finds each completion's game by `id`.
questions = [f"Data: {game.target.text}\nTurn the data into a fluent sentence." for game in games]
prompts = [[{"role": "user", "content": question}] for question in questions]
dataset = Dataset.from_dict({"prompt": prompts, "id": [game.id for game in games]})

settings = GRPOConfig(
    arguments.folder,
    max_steps=arguments.steps,
    per_device_train_batch_size=4,
    num_generations=4,
    max_completion_length=40,
    learning_rate=1e-5,
    use_cpu=not torch.cuda.is_available(),
    bf16=False,
    logging_steps=1,
    save_strategy="no",
    report_to="none",
)
trainer = GRPOTrainer(arguments.model, reward_funcs=reward, args=settings, train_dataset=dataset)
trainer.train()
trainer.save_model()
print(f"Evaluate it with: python evaluate.py dataset=e2e speaker={arguments.folder}")
