/* The card that the driver and NVML both describe. Any others are copies that only the driver has. */
#pragma once

#define MOST_CARDS 8
#define CARD_NAME "Emulated CUDA device"
#define CARD_UUID "GPU-656d756c-6174-6564-2d67-70752d303030"
#define CARD_UUID_BYTES "emulated-gpu-000"
#define CARD_BUS_ID "0000:FE:00.0"
#define CARD_BUS 0xfe
#define CARD_MEMORY (16ULL << 30)
#define CARD_BAR1 (32ULL << 30)
#define CARD_MAJOR 9
#define CARD_MINOR 0
#define DRIVER_RELEASE "580.0.0"
#define DRIVER_CUDA_VERSION 13000
