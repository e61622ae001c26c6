# `make schemas` writes this from the Rust type of NodeReport.
description: >-
  What the node of this name holds of this namespace's ConfigMaps. Read it with
  `csi-cm status`.
properties:
  metadata:
    type: object
  status:
    properties:
      committing:
        description: >-
          The ConfigMaps to which the node may still commit, also for pods that have
          ended. `*` stands for many.
        items:
          type: string
        type: array
      groups:
        items:
          description: Volumes that are in the same state.
          properties:
            commits:
              type: boolean
            configMap:
              description: Either this or `selector` is set.
              nullable: true
              type: string
            follows:
              type: boolean
            loaded:
              description: What the pods' programs have made of that content, if one has spoken.
              nullable: true
              type: string
            loadedVersion:
              description: >-
                Every program that has spoken has loaded the content of this `resourceVersion`,
                or of a newer one.
              nullable: true
              type: string
            members:
              description: "For a snapshot: the ConfigMaps that the selector matched when it was taken."
              items:
                type: string
              type: array
            problem:
              nullable: true
              properties:
                message:
                  description: The cause, and what to do.
                  type: string
                reason:
                  type: string
              required:
              - reason
              - message
              type: object
              x-kubernetes-preserve-unknown-fields: true
            read:
              description: >-
                Whether a file that the last update changed has been opened since. `None` if no
                update has changed a file.
              nullable: true
              type: boolean
            rereads:
              description: >-
                The pods have opened files again after their start, so they are likely to meet
                the next change too.
              type: boolean
            revisions:
              additionalProperties:
                description: >-
                  The content that a volume has of one staged ConfigMap. The fields' stored names
                  never change.
                properties:
                  id:
                    type: string
                  newest:
                    description: The latest content that the node has seen.
                    type: string
                  number:
                    description: >-
                      The revision's number, if the release has chosen it. Two revisions can differ
                      only in who has the ConfigMap.
                    minimum: 0
                    nullable: true
                    type: integer
                  version:
                    description: A `resourceVersion` at which the ConfigMap had that content.
                    type: string
                type: object
                x-kubernetes-preserve-unknown-fields: true
              description: >-
                What they hold of each ConfigMap that has stages, by its name. That can be
                older than `version`.
              type: object
            selector:
              nullable: true
              type: string
            unlisted:
              description: How many further volumes are left out for lack of room.
              minimum: 0
              type: integer
            version:
              description: The files hold the content of this `resourceVersion`, or of a newer one.
              type: string
            volumes:
              items:
                properties:
                  copy:
                    description: The id of its shared copy, if stages apply to it.
                    nullable: true
                    type: string
                  name:
                    type: string
                  namespace:
                    type: string
                  pod:
                    type: string
                  uid:
                    description: >-
                      The start of the pod's UID, if stages apply to it. It tells the pod from an
                      earlier one of its name.
                    nullable: true
                    type: string
                required:
                - namespace
                - pod
                - name
                type: object
                x-kubernetes-preserve-unknown-fields: true
              type: array
          type: object
          x-kubernetes-preserve-unknown-fields: true
        type: array
      incomplete:
        description: >-
          Groups may be missing, for lack of room or while many are mounted, so nothing
          of this node can be taken for current.
        type: boolean
      kubeletRestartedAt:
        description: |-
          When the node's kubelet last restarted, in seconds since 1970, if the driver has seen that. Pods lose their
          readiness then, through no fault of their config.
        nullable: true
        type: integer
    type: object
    x-kubernetes-preserve-unknown-fields: true
type: object
