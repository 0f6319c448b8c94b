"""Every setting of the pipeline, as one frozen, validated model with a section for each stage."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt, model_validator

from distcat.features.backbones import backbone_of

Detector = Literal["sift", "surf", "fast", "star", "orb", "dense", "random", "hessian_affine", "harris_laplace"]
Descriptor = Literal["sift", "rootsift", "surf", "brief", "orb", "freak"]
Weighting = Literal["none", "l1", "l2", "sbin", "tfidf", "tfidf2", "tfnorm", "tfidfnorm"]
Distance = Literal["euclidean", "cosine", "correlation", "hamming"]
CutMethod = Literal["hierarchy", "ncut", "kmeans", "birch", "dbscan", "agglomerative", "agglomerative_distance"]


def _or_none(value: object) -> object:
    return None if value == "none" else value


def _split_names(value: object) -> object:
    return value.replace("+", ",").replace(",", " ").split() if isinstance(value, str) else value


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class FeatureSettings(Section):
    kind: Literal["dinov2", "dinov2_siglip", "keypoints", "embeddings"] = Field(
        default="dinov2",
        description="Learned patch tokens, those and SigLIP's vector, classical keypoints, or your own",
    )
    side: int = Field(
        default=168, ge=28, le=2048, description="Pixels: of a square picture for DINOv2; the longer side for keypoints"
    )
    max_features: int = Field(default=96, ge=2, le=4096, description="The most patches or keypoints kept for an image")
    position_grid: Annotated[Annotated[int, Field(ge=2, le=64)] | None, BeforeValidator(_or_none)] = Field(
        default=None, description="Side of the grid that DINOv2's position embeddings are first reduced to"
    )
    late_patches: Annotated[PositiveInt | None, BeforeValidator(_or_none)] = Field(
        default=None, description="Gives format 1's features, of so many patches nearest the centre"
    )
    model: str = Field(
        default="facebook/dinov2-small", description="A vision transformer: a Hugging Face name or a folder"
    )
    text_model: str = Field(
        default="google/siglip-base-patch16-224", description="SigLIP weights: a Hugging Face name or a folder"
    )
    precision: Literal["int8", "float16", "float32"] = Field(
        default="int8", description="The network's arithmetic; a new run with GPUs takes float16"
    )
    dimensions: int = Field(default=128, ge=8, le=384, description="Length that patch tokens are projected to")
    detectors: Annotated[tuple[Detector, ...], BeforeValidator(_split_names)] = Field(
        default=("sift",), min_length=1, description="Keypoint detectors; several share `max_features`"
    )
    descriptor: Descriptor = Field(default="rootsift", description="What describes each keypoint")
    embedding_length: Annotated[PositiveInt | None, BeforeValidator(_or_none)] = Field(
        default=None, description="Of your own embeddings; `--embeddings` sets it from the file"
    )

    @property
    def binary(self) -> bool:
        """Whether descriptors are packed bits."""
        return self.descriptor in ("brief", "orb", "freak")

    @model_validator(mode="after")
    def _workable(self) -> Self:
        reads, patch = backbone_of(self).reads, backbone_of(self).patch
        if "descriptor" not in reads and (self.detectors, self.descriptor) != (("sift",), "rootsift"):
            raise ValueError(f"{self.kind} has no detector or descriptor to choose: use --preset classic")
        if self.side % patch:
            raise ValueError(
                f"{self.kind} reads {patch}-pixel patches: use a side such as {self.side // patch * patch}"
            )
        return self


class DedupeSettings(Section):
    copies: Literal["near", "exact"] = Field(
        default="near", description="Group altered copies too, or equal bytes only"
    )


class CodebookSettings(Section):
    method: Literal["minibatch", "kmeans", "som", "random_descriptors", "random_noise"] = Field(
        default="minibatch", description="How visual words are learned"
    )
    words: int = Field(default=512, ge=2, le=65_535, description="Size of the codebook")
    sampling: Literal["samplep", "samplei"] = Field(default="samplep", description="Draw descriptors, or images first")
    share: float = Field(
        default=1.0, gt=0, le=1, description="Share of the descriptors (SAMPLEP) or images (SAMPLEI) drawn"
    )
    max_sample: int = Field(
        default=30_000, ge=2, le=2_000_000, description="The most descriptors drawn, whatever the share"
    )


class EncodeSettings(Section):
    weighting: Weighting = Field(default="sbin", description="How word counts are weighted")
    drop_frequent: float = Field(
        default=0.0, ge=0, lt=1, description="Share of the words dropped, the most frequent first"
    )
    drop_rare: float = Field(default=0.0, ge=0, lt=1, description="Share of the words dropped, the rarest first")
    unit_variance: bool = Field(default=False, description="Scale each word's column to unit variance")
    histogram_weight: float = Field(
        default=0.5, ge=0, le=100, description="The histogram's length beside the network's vector's 1"
    )
    distance: Distance = Field(default="euclidean", description="How two images' vectors are compared")

    @model_validator(mode="after")
    def _workable(self) -> Self:
        if self.drop_frequent + self.drop_rare >= 1:
            raise ValueError("drop_frequent and drop_rare together drop every word: keep their sum under 1")
        if self.distance == "hamming" and (self.weighting != "sbin" or self.unit_variance):
            raise ValueError("the Hamming distance counts bits: use weighting=sbin and unit_variance=false")
        return self


class ShortlistSettings(Section):
    size: int = Field(default=50, ge=1, le=1000, description="N: candidates for each image")


class MatchSettings(Section):
    enabled: bool = Field(default=True, description="Re-rank the shortlist by spatial matching")
    score: Literal["algorithm1", "inlier_mass"] = Field(default="inlier_mass", description="How a transform is scored")
    iterations: int = Field(default=100, ge=1, le=10_000, description="R: transforms tried for each pair")
    matches: int = Field(default=2, ge=1, le=16, description="L: best descriptor matches kept for each feature")
    tolerance: float = Field(default=0.09, gt=0, le=1, description="tau: an inlier's largest error, in image diagonals")
    inliers: int = Field(default=16, ge=1, le=256, description="K: best inliers summed by Algorithm 1")


class CutSettings(Section):
    method: CutMethod = Field(default="hierarchy", description="How images are put into categories")
    k: Annotated[int, Field(ge=1)] | Literal["auto", "silhouette"] = Field(
        default="auto", description="Number of categories"
    )
    granularity: Literal["coarser", "normal", "finer"] = Field(
        default="normal", description="The level used when k is auto"
    )
    similarity: Literal["rank", "distance"] = Field(
        default="rank", description="Edge weights: N / rank, or plain distances"
    )
    threshold: float = Field(default=0.4, gt=0, le=1, description="Share of the largest distance where a tree is cut")

    @property
    def on_graph(self) -> bool:
        """Whether categories come from the similarity matrix, not from the images' vectors."""
        return self.method in ("hierarchy", "ncut")

    @property
    def finds_own_k(self) -> bool:
        return self.method in ("dbscan", "agglomerative_distance")

    @model_validator(mode="after")
    def _workable(self) -> Self:
        if self.finds_own_k and self.k != "auto":
            raise ValueError(f"{self.method} finds its own number of categories: use -k auto, or another method")
        if self.granularity != "normal" and (self.method != "hierarchy" or self.k != "auto"):
            raise ValueError("a granularity picks a level of the hierarchy: use it with cut.method=hierarchy and no -k")
        return self


class Settings(Section):
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds every random draw after extraction")
    features: FeatureSettings = FeatureSettings()
    dedupe: DedupeSettings = DedupeSettings()
    codebook: CodebookSettings = CodebookSettings()
    encode: EncodeSettings = EncodeSettings()
    shortlist: ShortlistSettings = ShortlistSettings()
    match: MatchSettings = MatchSettings()
    cut: CutSettings = CutSettings()

    @model_validator(mode="after")
    def _workable(self) -> Self:
        backbone = backbone_of(self.features)
        if backbone.is_given and (self.match.enabled or not self.features.embedding_length):
            raise ValueError("embeddings have no local features to match: give --embeddings, and leave match.enabled")
        if self.encode.distance == "hamming" and (backbone.vector_width or backbone.is_given):
            raise ValueError("the Hamming distance counts bits, and a network's vector has none: use --preset classic")
        if self.match.enabled and self.match.score == "algorithm1" and self.match.inliers > self.features.max_features:
            raise ValueError("match.inliers is above features.max_features, so no pair could have that many: lower it")
        return self
