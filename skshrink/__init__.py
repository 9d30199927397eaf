"""scikit-learn estimators that learn from streams without forgetting."""

lazy from .cluster_select import ClusterSelectClassifier
lazy from .covariance import OnlineShrinkageCovariance
lazy from .discriminant_analysis import OnlineDiscriminantAnalysis
lazy from .metrics import make_task_scorer
lazy from .outliers import OnlineOutlierDetector
lazy from .pcp import PCPClassifier
lazy from .pipeline import StreamPipeline, make_stream_pipeline
lazy from .preprocessing import TableEncoder

__version__ = "0.3.0"

__all__ = [
    "ClusterSelectClassifier",
    "OnlineDiscriminantAnalysis",
    "OnlineOutlierDetector",
    "OnlineShrinkageCovariance",
    "PCPClassifier",
    "StreamPipeline",
    "TableEncoder",
    "make_stream_pipeline",
    "make_task_scorer",
]
