"""The commit of each Hugging Face repository that the shipped weights or the documented metrics depend on."""

SIGLIP_REPOSITORY = "timm/ViT-B-16-SigLIP2"
VIDEO_REPOSITORY = "facebook/vjepa2-vitl-fpc16-256-ssv2"
WORD_VECTOR_REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
MINING_REPOSITORY = "HuggingFaceTB/SmolLM2-360M-Instruct"
PINNED_REVISIONS = {
    SIGLIP_REPOSITORY: "eee10eff6dd8cabae2d7f379d4e8cfcd352030aa",
    VIDEO_REPOSITORY: "4aa02df83918538fc21cfaf576382fa20e489a80",
    WORD_VECTOR_REPOSITORY: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    MINING_REPOSITORY: "a10cc1512eabd3dde888204e902eca88bddb4951",
}
# The repository that holds both towers and the tokenizer of each pinned open_clip model.
ENCODER_REPOSITORIES = {"ViT-B-16-SigLIP2/webli": SIGLIP_REPOSITORY}


def get_encoder_revision(encoder_name: str) -> str | None:
    """Return the pinned commit of an open_clip `ARCHITECTURE/TAG`, or None if it follows its main branch."""
    return PINNED_REVISIONS.get(ENCODER_REPOSITORIES.get(encoder_name, ""))
