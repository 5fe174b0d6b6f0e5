AWSTemplateFormatVersion: "2010-09-09"
Description: What cluster/aws.yaml of jetray needs in a region. Only the bucket's content is billed.

Parameters:
  BucketName:
    Type: String
    Description: A new bucket for data, runs and MLflow's records. It outlives the stack.
    AllowedPattern: "[a-z0-9][a-z0-9-]{1,61}[a-z0-9]"
    ConstraintDescription: must be 3 to 63 lower-case letters, digits and hyphens
  SshRange:
    Type: String
    Description: The addresses that may reach the nodes by SSH, such as 192.0.2.7/32.
    AllowedPattern: '(\d{1,3}\.){3}\d{1,3}/(1[2-9]|2\d|3[0-2])'
    ConstraintDescription: must be an IPv4 range from /12 to /32, such as 192.0.2.7/32
  VpcId:
    Type: String
    Description: A VPC whose subnets give public addresses. Empty means the default VPC.
    Default: ""
    AllowedPattern: "(vpc-[0-9a-f]+)?"
  # Resolved when the stack is deployed, so that all nodes of a cluster have the same image.
  Image:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Description: The SSM parameter of an Ubuntu image with NVIDIA's driver.
    Default: /aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-24.04/latest/ami-id

Conditions:
  UsesDefaultVpc: !Equals [!Ref VpcId, ""]

Resources:
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      BucketName: !Ref BucketName
      BucketEncryption:
        ServerSideEncryptionConfiguration:
          - ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules: [{ObjectOwnership: BucketOwnerEnforced}]
      LifecycleConfiguration:
        Rules:
          - Id: uploads-of-preempted-nodes
            Status: Enabled
            AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}

  TlsOnly:
    Type: AWS::S3::BucketPolicy
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition:
              Bool: {aws:SecureTransport: "false"}

  Nodes:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Nodes of jetray
      VpcId: !If [UsesDefaultVpc, !Ref AWS::NoValue, !Ref VpcId]
      SecurityGroupIngress:
        - {IpProtocol: tcp, FromPort: 22, ToPort: 22, CidrIp: !Ref SshRange}

  BetweenNodes:
    Type: AWS::EC2::SecurityGroupIngress
    Properties:
      GroupId: !GetAtt Nodes.GroupId
      SourceSecurityGroupId: !GetAtt Nodes.GroupId
      IpProtocol: "-1"

  StudyPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Description: Read the data, and keep run folders.
      Roles: [!Ref HeadRole, !Ref WorkerRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          # Without ListBucket on the whole bucket, S3 returns 403 instead of 404 for a missing key.
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !GetAtt Bucket.Arn
          - Effect: Allow
            Action: s3:GetObject
            Resource: !Sub ${Bucket.Arn}/data/*
          - Effect: Allow
            Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
            Resource: !Sub ${Bucket.Arn}/runs/*

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}

  HeadRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Principal: {Service: ec2.amazonaws.com}, Action: sts:AssumeRole}
      Policies:
        - PolicyName: upload-data-and-keep-mlflow
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [s3:PutObject, s3:AbortMultipartUpload]
                Resource: !Sub ${Bucket.Arn}/data/*
              - Effect: Allow
                Action: [s3:GetObject, s3:PutObject, s3:DeleteObject, s3:AbortMultipartUpload]
                Resource: !Sub ${Bucket.Arn}/mlflow/*
        - PolicyName: autoscale
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: ec2:DescribeInstances  # this action has no resource-level permissions
                Resource: "*"
              - Sid: LaunchOnlyTaggedWorkers
                Effect: Allow
                Action: ec2:RunInstances
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringLike: {aws:RequestTag/ray-cluster-name: jetray*}
              - Sid: WhatALaunchUses
                Effect: Allow
                Action: ec2:RunInstances
                Resource:
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/${WorkerTemplate}
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:security-group/${Nodes.GroupId}
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:key-pair/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:network-interface/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:spot-instances-request/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:volume/*
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:subnet/*  # a shared VPC's subnets belong to another account
                  - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}::image/*
              - Sid: TagAtLaunch
                Effect: Allow
                Action: ec2:CreateTags
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringEquals: {ec2:CreateAction: RunInstances}
              - Sid: ManageOnlyOwnNodes
                Effect: Allow
                Action: [ec2:CreateTags, ec2:TerminateInstances]
                Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
                Condition:
                  StringLike: {aws:ResourceTag/ray-cluster-name: jetray*}
              - Effect: Allow
                Action: iam:PassRole
                Resource: !GetAtt WorkerRole.Arn
                Condition:
                  StringEquals: {iam:PassedToService: ec2.amazonaws.com}
              # An account's first spot request creates this service-linked role. Declaring the role
              # in the stack would fail in every account that already has it.
              - Effect: Allow
                Action: iam:CreateServiceLinkedRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/aws-service-role/spot.amazonaws.com/*
                Condition:
                  StringEquals: {iam:AWSServiceName: spot.amazonaws.com}

  HeadProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref HeadRole]

  WorkerProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      Roles: [!Ref WorkerRole]

  # cluster/aws.yaml refers to the stack only by the names of these two launch templates. If they
  # are missing, `ray up` fails. Without launch templates, it would create a role with full access
  # and a security group that is open to the internet.
  HeadTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: jetray-head
      LaunchTemplateData:
        ImageId: !Ref Image
        IamInstanceProfile: {Arn: !GetAtt HeadProfile.Arn}
        SecurityGroupIds: [!GetAtt Nodes.GroupId]

  WorkerTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateName: jetray-worker
      LaunchTemplateData:
        ImageId: !Ref Image
        IamInstanceProfile: {Arn: !GetAtt WorkerProfile.Arn}
        SecurityGroupIds: [!GetAtt Nodes.GroupId]
