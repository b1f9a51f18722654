"""The list of the kinds of metric."""

from eval_pipeline.core.contracts.metric_kinds.bleu_chrf import Bleu, Chrf
from eval_pipeline.core.contracts.metric_kinds.majority import Majority
from eval_pipeline.core.contracts.metric_kinds.measured import Mean, Quantile
from eval_pipeline.core.contracts.metric_kinds.pass_k import PassAllK, PassAtK
from eval_pipeline.core.contracts.metric_kinds.precision_recall_f1 import F1, Precision, Recall

AnyMetric = PassAtK | PassAllK | Majority | Precision | Recall | F1 | Bleu | Chrf | Mean | Quantile
