/**
 * A stand-in for org.pytorch:executorch-android, with the signatures that pocketrank calls. They were
 * compared with that library's source at v1.4.1. Nothing here runs a model.
 */
package org.pytorch.executorch;
