"""Words burned into pictures that leave Semlink, where nothing else can say what they are."""

import cv2

from link_core.arrays import Image


def caption_for(provenance: str, health: str, age_s: float) -> str:
    if provenance != "stale":
        return "reconstructed"
    return f"STALE {age_s:.0f} s" + ("" if health == "live" else f", {health.replace('_', ' ')}")


def captioned(image: Image, text: str) -> Image:
    image, scale = image.copy(), max(0.36, image.shape[1] / 1800)
    (width, height), below = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, scale, 1)
    cv2.rectangle(
        image, (0, 0), (width + 6, height + below + 3), (170, 20, 20) if "STALE" in text else (20, 20, 20), -1
    )
    cv2.putText(image, text, (3, height + 2), cv2.FONT_HERSHEY_SIMPLEX, scale, (255, 255, 255), 1, cv2.LINE_AA)
    return image
