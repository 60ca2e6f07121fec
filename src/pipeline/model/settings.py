"""Settings of a model and of its training."""

from typing import Literal

from pydantic import Field

from pipeline.common.settings import Settings


class ServerSettings(Settings):
    """An OpenAI-compatible server that generates for frozen models."""

    speed_only = frozenset({"api_key_variable", "concurrency", "timeout_seconds", "retries"})

    url: str = Field(pattern=r"^https?://[^@?]+$", description="Such as http://localhost:8000/v1")
    name: str | None = Field(None, description="The base model's name on the server; `path` by default")
    api_key_variable: str | None = Field(None, description="The environment variable that holds the API key")
    concurrency: int = Field(16, ge=1, description="Maximum number of concurrent requests")
    timeout_seconds: float = Field(120, gt=0, description="Timeout of one request")
    retries: int = Field(3, ge=0, description="Retries of a failed request")


class ModelSettings(Settings):
    speed_only = frozenset({"batch_size"})

    path: str = Field(description="A repository on the Hugging Face hub, or a local directory")
    revision: str | None = Field(None, description="A commit of the hub's repository")
    dtype: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="auto: bfloat16 if the hardware supports it natively, else float32"
    )
    quantization: Literal["nf4"] | None = None
    batch_size: int = Field(16, ge=1, description="Number of sequences generated concurrently")
    server: ServerSettings | None = None


class TrainingSettings(Settings):
    speed_only = frozenset({"tokens_per_pass", "gradient_checkpointing", "processes"})

    rank: int = Field(16, ge=1, description="LoRA rank, on every linear layer but the output head")
    alpha: float | None = Field(None, gt=0, description="LoRA alpha; twice the rank by default")
    lr: float = Field(5e-4, gt=0, description="AdamW's peak learning rate")
    warmup_share: float = Field(
        0.1, ge=0, lt=1, description="Fraction of updates for linear warm-up; linear decay follows"
    )
    max_grad_norm: float = Field(1.0, gt=0, description="Gradient clipping threshold")
    batch_size: int = Field(2, ge=1, description="Trajectories per update")
    max_epochs: int = Field(2, ge=1)
    checks_per_epoch: int = Field(1, ge=1, description="Validation loss evaluations per epoch")
    patience: int = Field(1, ge=1, description="Evaluations without improvement before early stopping")
    tokens_per_pass: int = Field(
        1024, ge=1, description="Tokens per micro-batch; bounds memory without changing the gradient"
    )
    gradient_checkpointing: bool = False
    processes: int = Field(1, ge=1, description="Data-parallel processes, one GPU each")
