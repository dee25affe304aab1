"""A tiny BERT with accumulation, warm-up and evaluation.

expect: nothing
"""

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments


def rows(count):
    return [{"input_ids": ids, "labels": ids[1] % 2} for ids in torch.randint(1, 9, (count, 16))]


config = BertConfig(
    vocab_size=10, hidden_size=64, num_hidden_layers=2, num_attention_heads=2, intermediate_size=128
)
arguments = TrainingArguments(
    "out",
    max_steps=250,
    learning_rate=1e-3,
    warmup_steps=30,
    gradient_accumulation_steps=2,
    eval_strategy="steps",
    eval_steps=50,
    save_steps=200,
    report_to="none",
    use_cpu=True,
)
Trainer(
    BertForSequenceClassification(config), arguments, train_dataset=rows(4000), eval_dataset=rows(64)
).train()
